// PTX's types under their own names. Those that C++ lacks are held as their bits.
#pragma once

#include <abi.h>
#include <half_bits.h>

#if defined(__clang__) || __GNUC__ >= 11
#define BIT_CAST __builtin_bit_cast  // it compiles faster than a function
#else
#define BIT_CAST(To, ...) emu::bit_cast<To>(__VA_ARGS__)
#endif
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

EMU_INLINE u32 bits_of(f32 value) { return BIT_CAST(u32, value); }
EMU_INLINE u64 bits_of(f64 value) { return BIT_CAST(u64, value); }
EMU_INLINE f32 as_f32(u32 bits) { return BIT_CAST(f32, bits); }
EMU_INLINE f64 as_f64(u64 bits) { return BIT_CAST(f64, bits); }
EMU_INLINE u32 pack(u16 low, u16 high) { return low | u32(high) << 16; }

template <class T>
constexpr bool IS_SIGNED = T(-1) < 0;
template <class T>
constexpr T LARGEST = T(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED<T>));
template <class T>
constexpr T SMALLEST = T(~LARGEST<T>);

}  // namespace emu::ptx
