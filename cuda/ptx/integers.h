// The integer instructions that are more than an operator.
#pragma once

#include "types.h"

namespace emu::ptx {

template <class T>
inline T clamp(s128 value) { return value < SMALLEST<T> ? SMALLEST<T> : value > LARGEST<T> ? LARGEST<T> : T(value); }

template <class T>
EMU_INLINE T add_with_carry(T a, T b, bool carry, bool* carry_out) {
  const u128 sum = u128(a) + b + carry;
  if (carry_out) *carry_out = sum >> 8 * sizeof(T);
  return sum;
}

template <class T>
EMU_INLINE T subtract_with_borrow(T a, T b, bool borrow, bool* borrow_out) {
  if (borrow_out) *borrow_out = a < u128(b) + borrow;
  return a - b - borrow;
}

// Bit i of the table is the result where a, b and c are the binary digits of i.
EMU_INLINE u32 lop3(u32 a, u32 b, u32 c, u32 table) {
  const auto row = [=](int i) __attribute__((always_inline)) {
    return -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
  };
  return row(0) | row(1) | row(2) | row(3) | row(4) | row(5) | row(6) | row(7);
}

// Each nibble of the selector picks one of eight bytes, or with its top bit that byte's sign.
inline u32 permute(u32 a, u32 b, u32 selector) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const s8 byte = (u64(b) << 32 | a) >> 8 * (selector & 7);
    result |= u32(u8(selector & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

inline int highest_bit(u64 value) { return value ? 63 - __builtin_clzll(value) : -1; }

template <class T>
T reverse_bits(T value) {
  T result = 0;
  for (u32 i = 0; i < 8 * sizeof(T); ++i) result = result << 1 | (value >> i & 1);
  return result;
}

// A field is cut off at the top of its register. A signed one is extended from its last bit.
template <class T>
inline T extract_bits(T value, u32 start, u32 length) {
  constexpr u32 BITS = 8 * sizeof(T);
  if (!length) return 0;
  if (start >= BITS) return value < 0 ? -1 : 0;
  const u32 above = start + length < BITS ? BITS - start - length : 0;
  return T(value << above) >> (above + start);
}

template <class T>
inline T insert_bits(T field, T into, u32 start, u32 length) {
  constexpr u32 BITS = 8 * sizeof(T);
  if (start >= BITS) return into;
  const T mask = (length < BITS ? (T(1) << length) - 1 : ~T(0)) << start;
  return (into & ~mask) | (field << start & mask);
}

// Counts upwards from `base`, or downwards if `n` is negative.
inline u32 nth_set_bit(u32 mask, u32 base, s32 n) {
  if (!n) return mask >> base & 1 ? base : ~0u;
  const int step = n < 0 ? -1 : 1;
  for (u32 at = base; at < 32; at += step) {
    if (mask >> at & 1 && !(n -= step)) return at;
  }
  return ~0u;
}

}  // namespace emu::ptx
