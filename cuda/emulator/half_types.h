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

#define EMU_HALF_COMPARISON(T, op, name) \
  inline bool __h##name(T a, T b) { return float(a) op float(b); }

#define EMU_HALF_FUNCTION(T, T2, name, value)                        \
  inline T h##name(T operand) {                                      \
    const float x = operand;                                         \
    return value;                                                    \
  }                                                                  \
  inline T2 h2##name(T2 pair) { return {h##name(pair.x), h##name(pair.y)}; }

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
  EMU_HALF_COMPARISON(T, ==, eq)                                                                \
  EMU_HALF_COMPARISON(T, !=, ne)                                                                \
  EMU_HALF_COMPARISON(T, <, lt)                                                                 \
  EMU_HALF_COMPARISON(T, <=, le)                                                                \
  EMU_HALF_COMPARISON(T, >, gt)                                                                 \
  EMU_HALF_COMPARISON(T, >=, ge)                                                                \
  EMU_HALF_FUNCTION(T, T##2, exp, __builtin_expf(x))                                            \
  EMU_HALF_FUNCTION(T, T##2, exp2, __builtin_exp2f(x))                                          \
  EMU_HALF_FUNCTION(T, T##2, log, __builtin_logf(x))                                            \
  EMU_HALF_FUNCTION(T, T##2, log2, __builtin_log2f(x))                                          \
  EMU_HALF_FUNCTION(T, T##2, sqrt, __builtin_sqrtf(x))                                          \
  EMU_HALF_FUNCTION(T, T##2, sin, __builtin_sinf(x))                                            \
  EMU_HALF_FUNCTION(T, T##2, cos, __builtin_cosf(x))                                            \
  EMU_HALF_FUNCTION(T, T##2, floor, __builtin_floorf(x))                                        \
  EMU_HALF_FUNCTION(T, T##2, ceil, __builtin_ceilf(x))                                          \
  EMU_HALF_FUNCTION(T, T##2, rcp, 1 / x)                                                        \
  inline T hrsqrt(T x) { return 1 / __builtin_sqrtf(x); }                                       \
  inline T __hneg(T x) { return -float(x); }                                                    \
  inline T __habs(T x) { return __builtin_fabsf(x); }                                           \
  inline T##2 __hneg2(T##2 x) { return {__hneg(x.x), __hneg(x.y)}; }                            \
  inline bool __hisnan(T x) { return float(x) != float(x); }                                    \
  inline T __int2##name##_rn(int x) { return float(x); }                                        \
  inline int __##name##2int_rn(T x) { return int(__builtin_nearbyintf(x)); }                    \
  inline T##2 make_##name##2(T x, T y) { return {x, y}; }                                       \
  inline T##2 __##name##2##name##2(T x) { return {x, x}; }                                      \
  inline T __low2##name(T##2 x) { return x.x; }                                                 \
  inline T __high2##name(T##2 x) { return x.y; }                                                \
  inline T __hfma(T a, T b, T c) { return float(a) * float(b) + float(c); }                     \
  inline T##2 __hfma2(T##2 a, T##2 b, T##2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  inline T __hmax(T a, T b) { return __builtin_fmaxf(a, b); }                                   \
  inline T __hmin(T a, T b) { return __builtin_fminf(a, b); }                                   \
  inline T##2 __hmax2(T##2 a, T##2 b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }          \
  inline T##2 __hmin2(T##2 a, T##2 b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }          \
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
