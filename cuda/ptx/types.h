// PTX's types under their own names. Those that C++ lacks are held as their bits.
#pragma once

#include <abi.h>

#define PTX_FUNCTION static
#define PTX_OUTLINED static __attribute__((noinline, const))

namespace emu::ptx {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using u128 = unsigned __int128;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using s128 = __int128;
using f32 = float;
using f64 = double;

template <class From, class To>
union Pun {
  From from;
  To to;
};

EMU_INLINE u32 bits_of(f32 value) { return Pun<f32, u32>{value}.to; }
EMU_INLINE u64 bits_of(f64 value) { return Pun<f64, u64>{value}.to; }
EMU_INLINE f32 as_f32(u32 bits) { return Pun<u32, f32>{bits}.to; }
EMU_INLINE f64 as_f64(u64 bits) { return Pun<u64, f64>{bits}.to; }
EMU_INLINE u32 pack(u16 low, u16 high) { return low | u32(high) << 16; }

template <class T>
constexpr bool IS_SIGNED = T(-1) < 0;
template <class T>
constexpr T LARGEST = T(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED<T>));
template <class T>
constexpr T SMALLEST = T(~LARGEST<T>);

}  // namespace emu::ptx
