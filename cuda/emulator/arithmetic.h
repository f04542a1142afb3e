// The arithmetic that CUDA has beyond <math.h>. Fast approximations are exact here.
#pragma once

#include <math.h>

#include <type_traits>

#include "abi.h"
#include "half_bits.h"

template <class A, class B, class R = decltype(A() + B()), class = std::enable_if_t<std::is_arithmetic_v<R>>>
R min(A a, B b) { return R(b) < R(a) || a != a ? b : a; }
template <class A, class B, class R = decltype(A() + B()), class = std::enable_if_t<std::is_arithmetic_v<R>>>
R max(A a, B b) { return R(b) > R(a) || a != a ? b : a; }

#if defined(__GLIBC__) && defined(__x86_64__) && !defined(__clang__)  // where these would be calls
extern "C" EMU_INLINE __attribute__((gnu_inline)) float fminf(float a, float b) noexcept { return a != a ? b : b < a ? b : a; }
extern "C" EMU_INLINE __attribute__((gnu_inline)) float fmaxf(float a, float b) noexcept { return a != a ? b : b > a ? b : a; }
#endif

#ifdef __APPLE__  // its C library has these only under other names
inline float exp10f(float x) { return __exp10f(x); }
inline double exp10(double x) { return __exp10(x); }
inline void sincosf(float x, float* sine, float* cosine) { __sincosf(x, sine, cosine); }
inline void sincos(double x, double* sine, double* cosine) { __sincos(x, sine, cosine); }
#endif

// The C library keeps some of these names for itself, so they are macros.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __log10f log10f
#define __exp10f exp10f
#define __sincosf sincosf
#define __fma_rn fma
#define __dsqrt_rn sqrt
#define __frsqrt_rn rsqrtf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define rsqrtf(x) (1.0f / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))
#define sinpif(x) float(sin(M_PI * (x)))
#define cospif(x) float(cos(M_PI * (x)))
#define sinpi(x) sin(M_PI * (x))
#define cospi(x) cos(M_PI * (x))
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline float rcbrtf(float x) { return 1.0f / cbrtf(x); }
inline float rhypotf(float x, float y) { return 1.0f / hypotf(x, y); }
inline float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
inline float normcdff(float x) { return 0.5f * erfcf(-x * float(M_SQRT1_2)); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
inline float fdividef(float a, float b) { return a / b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
inline int __float2int_rn(float x) { return int(nearbyintf(x)); }
inline int __float2int_rz(float x) { return int(x); }
inline int __float2int_rd(float x) { return int(floorf(x)); }
inline int __float2int_ru(float x) { return int(ceilf(x)); }
inline unsigned __float2uint_rn(float x) { return unsigned(nearbyintf(fmaxf(x, 0.0f))); }
inline unsigned __float2uint_rz(float x) { return unsigned(fmaxf(x, 0.0f)); }
inline float __int2float_rn(int x) { return float(x); }
inline float __uint2float_rn(unsigned x) { return float(x); }
inline float __double2float_rn(double x) { return float(x); }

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
inline int __mulhi(int a, int b) { return 1ll * a * b >> 32; }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mul24(int a, int b) { return int(1ll * (int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8)); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return (1ull * high << 32 | low) << by % 32 >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return (1ull * high << 32 | low) >> by % 32; }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= unsigned((1ull * high << 32 | low) >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
  return sum;
}
