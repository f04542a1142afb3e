// Floats as a card has them: every rounding mode, flushing to zero, and the narrow formats.
#pragma once

#include <fenv.h>

#include "types.h"

namespace emu::ptx {

enum Rounding { rn, rz, rm, rp, rna };  // to nearest even, towards zero, down, up, to nearest with ties away

struct Format {
  int exponent_bits, mantissa_bits;
  u32 largest;  // as bits
};
constexpr Format F32{8, 23, 0x7f7fffff}, TF32{8, 10, 0x3fbff}, BF16{8, 7, 0x7f7f}, F16{5, 10, 0x7bff};
constexpr Format E5M2{5, 2, 0x7b}, E4M3{4, 3, 0x7e};

#define NOT_A_NUMBER as_f32(0x7fffffff)

// With no branch, since nearly every instruction on floats has it.
EMU_INLINE f32 ftz(f32 x) {
#ifdef __AVX__
  f32 small;
  asm("vandps %3, %2, %1; vcmpltss %4, %1, %1; vandps %3, %1, %1; vandnps %2, %1, %0"
      : "=x"(x), "=&x"(small)
      : "x"(x), "x"(as_f32(0x7fffffff)), "x"(0x1p-126f));
  return x;
#else
  return as_f32(bits_of(x) & (0x80000000 | -u32((bits_of(x) & 0x7f800000) != 0)));
#endif
}
PTX_OUTLINED f32 outlined_ftz(f32 x) { return ftz(x); }
inline f64 ftz(f64 x) { return __builtin_fabs(x) < 0x1p-1022 ? 0 * x : x; }
inline u16 ftz_f16(u16 bits) { return bits & 0x7c00 ? bits : bits & 0x8000; }
inline u16 ftz_bf16(u16 bits) { return bits & 0x7f80 ? bits : bits & 0x8000; }

EMU_INLINE f32 fused(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
EMU_INLINE f64 fused(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
EMU_INLINE f32 root(f32 x) { return __builtin_sqrtf(x); }
EMU_INLINE f64 root(f64 x) { return __builtin_sqrt(x); }
EMU_INLINE f32 magnitude(f32 x) { return __builtin_fabsf(x); }
EMU_INLINE f64 magnitude(f64 x) { return __builtin_fabs(x); }
EMU_INLINE f32 with_sign(f32 x, f32 of) { return __builtin_copysignf(x, of); }
EMU_INLINE f64 with_sign(f64 x, f64 of) { return __builtin_copysign(x, of); }

// A card multiplies by the reciprocal, which for so large a divisor is flushed.
inline f32 approximate_quotient(f32 a, f32 b) { return magnitude(b) > 0x1p126f ? a * with_sign(0.f, b) : a / b; }

// A NaN loses to a number, and -0 is less than 0.
template <class T>
EMU_INLINE T minimum(T a, T b) { return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b; }
template <class T>
EMU_INLINE T maximum(T a, T b) { return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b; }
template <class T>
EMU_INLINE T saturate(T x) { return x > 1 ? 1 : x > 0 ? x : 0; }
template <class T>
EMU_INLINE T relu(T x) { return x <= 0 ? 0 : x; }

EMU_INLINE f32 from_bf16(u16 bits) { return as_f32(u32(bits) << 16); }
EMU_INLINE f32 from_f16(u16 bits) { return fp16_to_float(bits); }
EMU_INLINE u16 to_bf16(f32 x) { return float_to_bf16(x); }
EMU_INLINE u16 to_f16(f32 x) { return float_to_fp16(x); }
inline f32 from_e5m2(u8 bits) { return from_f16(bits << 8); }
inline f32 from_e4m3(u8 bits) {
  return (bits & 0x7f) == 0x7f ? NOT_A_NUMBER : 256 * from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

EMU_INLINE f64 power_of_two(int exponent) { return as_f64(u64(exponent + 1023) << 52); }

// The bits of `x`, rounded to a narrower format. If `finite`, what is too large becomes the largest number.
EMU_INLINE u32 encode(Format format, f64 x, Rounding mode, bool finite) {
  const u32 sign_bit = 1u << (format.exponent_bits + format.mantissa_bits);
  if (x != x) return sign_bit - 1;
  const bool negative = __builtin_signbit(x), inwards = mode == rz || mode == (negative ? rp : rm);
  const int bias = (1 << (format.exponent_bits - 1)) - 1, own = int(bits_of(x) >> 52 & 0x7ff) - 1023;
  u64 bits = ~0ull;
  if (own <= bias + 1) {
    const int exponent = own > 1 - bias ? own : 1 - bias;
    const f64 steps = magnitude(x) * power_of_two(format.mantissa_bits - exponent);
    const f64 whole = mode == rn ? __builtin_rint(steps) : mode == rna ? __builtin_round(steps)
                      : inwards  ? __builtin_floor(steps) : __builtin_ceil(steps);
    bits = (u64(exponent + bias - 1) << format.mantissa_bits) + u64(whole);
  }
  if (bits > format.largest) bits = format.largest + !(finite || (inwards && !__builtin_isinf(x)));
  return (negative ? sign_bit : 0) | bits;
}

// For F32, BF16 and F16, whose numbers are all floats.
EMU_INLINE f32 round_to(Format format, f64 x, Rounding mode) {
  const u32 bits = encode(format, x, mode, false);
  return format.exponent_bits == 5 ? from_f16(bits) : as_f32(bits << (23 - format.mantissa_bits));
}

// Rounding to odd: an inexact double gets a last bit of 1, so that it can be rounded again with no harm.
inline f64 to_odd(f64 rounded, f64 error) {
  if (error == 0 || !__builtin_isfinite(rounded) || bits_of(rounded) & 1) return rounded;
  return as_f64(bits_of(rounded) + ((error > 0) == (rounded > 0) ? 1 : -1));
}

inline f64 sum_to_odd(f64 a, f64 b, Rounding mode) {
  const f64 sum = a + b, part = sum - a;
  if (sum == 0 && mode == rm) return -(-a - b);
  return to_odd(sum, (a - (sum - part)) + (b - part));
}

template <class T>
inline f64 integer_to_odd(T value) { return to_odd(f64(value), f64(s128(value) - s128(f64(value)))); }

// Only doubles need the host's own rounding modes, which are slow to set.
template <class Function, class... Numbers>
f64 rounding(Rounding mode, Function function, volatile Numbers... numbers) {
  fesetround(mode == rz ? FE_TOWARDZERO : mode == rm ? FE_DOWNWARD : FE_UPWARD);
  const volatile f64 result = function(Numbers(numbers)...);
  fesetround(FE_TONEAREST);
  return result;
}

template <class T>
inline T to_integer(f64 whole, u64 if_nan) {
  return whole != whole ? T(if_nan) : whole <= f64(SMALLEST<T>) ? SMALLEST<T> : whole >= f64(LARGEST<T>) ? LARGEST<T> : T(whole);
}

}  // namespace emu::ptx
