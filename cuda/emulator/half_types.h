// One definition for both 16-bit float types and their pairs. Each operation rounds, as on a GPU.
#pragma once

#include "half_bits.h"
#include "vectors.h"

#define EMU_HALF_OPERATOR(T, T2, op, name)                                       \
  inline T operator op(T a, T b) { return float(a) op float(b); }                \
  inline T2 operator op(T2 a, T2 b) { return {a.x op b.x, a.y op b.y}; }         \
  inline T& operator op##=(T& a, T b) { return a = a op b; }                     \
  inline T2& operator op##=(T2& a, T2 b) { return a = a op b; }                  \
  inline T __h##name(T a, T b) { return a op b; }                                \
  inline T2 __h##name##2(T2 a, T2 b) { return a op b; }

// `name` is how CUDA spells the type inside function names.
#define EMU_HALF_TYPE(T, name, format)                                                          \
  struct T {                                                                                    \
    unsigned short bits;                                                                        \
    T() = default;                                                                              \
    T(float value) : bits(emu::float_to_##format(value)) {}                                     \
    operator float() const { return emu::format##_to_float(bits); }                             \
  };                                                                                            \
  struct alignas(4) T##2 { T x, y; };                                                           \
  EMU_HALF_OPERATOR(T, T##2, +, add)                                                            \
  EMU_HALF_OPERATOR(T, T##2, -, sub)                                                            \
  EMU_HALF_OPERATOR(T, T##2, *, mul)                                                            \
  EMU_HALF_OPERATOR(T, T##2, /, div)                                                            \
  inline T __hfma(T a, T b, T c) { return float(a) * float(b) + float(c); }                     \
  inline T##2 __hfma2(T##2 a, T##2 b, T##2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  inline T __hmax(T a, T b) { return __builtin_fmaxf(a, b); }                                   \
  inline T __hmin(T a, T b) { return __builtin_fminf(a, b); }                                   \
  inline float __##name##2float(T x) { return x; }                                              \
  inline T __float2##name(float x) { return x; }                                                \
  inline T __float2##name##_rn(float x) { return x; }                                           \
  inline float2 __##name##22float2(T##2 x) { return {x.x, x.y}; }                               \
  inline T##2 __float2##name##2_rn(float x) { return {x, x}; }                                  \
  inline T##2 __floats2##name##2_rn(float x, float y) { return {x, y}; }                        \
  inline T##2 __float22##name##2_rn(float2 x) { return {x.x, x.y}; }                            \
  inline T##2 __halves2##name##2(T x, T y) { return {x, y}; }                                   \
  inline float __low2float(T##2 x) { return x.x; }                                              \
  inline float __high2float(T##2 x) { return x.y; }                                             \
  inline unsigned short __##name##_as_ushort(T x) { return x.bits; }                            \
  inline T __ushort_as_##name(unsigned short x) { return emu::bit_cast<T>(x); }
