// The arithmetic that CUDA has beyond <math.h>. Fast approximations are exact here.
#pragma once

#include <math.h>

#include <type_traits>

#include "half_bits.h"

template <class A, class B, class R = decltype(A() + B()), class = std::enable_if_t<std::is_arithmetic_v<R>>>
R min(A a, B b) { return R(b) < R(a) || a != a ? b : a; }
template <class A, class B, class R = decltype(A() + B()), class = std::enable_if_t<std::is_arithmetic_v<R>>>
R max(A a, B b) { return R(b) > R(a) || a != a ? b : a; }

// The C library keeps some of these names for itself, so they are macros.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define rsqrtf(x) (1.0f / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
inline int __float2int_rn(float x) { return int(nearbyintf(x)); }

inline unsigned __float_as_uint(float x) { return emu::bit_cast<unsigned>(x); }
inline int __float_as_int(float x) { return emu::bit_cast<int>(x); }
inline float __uint_as_float(unsigned x) { return emu::bit_cast<float>(x); }
inline float __int_as_float(int x) { return emu::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return emu::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::bit_cast<double>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
