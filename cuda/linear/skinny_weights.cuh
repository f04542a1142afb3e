// How `skinny` reads a weight: dense, or packed as cupyengine/ops/packed.py lays it out.
//
// Packed codes are widened in registers, to (code - zero) * scale. The subtraction is exact and the product is
// rounded once, so from there on the kernels see the dequantised weight, and treat it as a dense one.
#pragma once

#include "dtypes.cuh"

// Skinny.compile defines these only for a packed weight. GROUP weights share a scale; 0 is the whole row.
#ifndef BITS
#define BITS 16
#define FP8 0
#define GROUP 0
#define ZEROS 0
#endif

using weight_t = WEIGHT_DTYPE;

constexpr bool PACKED = BITS < 16;
constexpr int LINE = BITS == 4 ? 128 : 64;  // of K: the kernels take it a line at a time,
constexpr int STEPS = LINE / 32;            // and a line a step at a time
constexpr int UNITS = LINE * BITS / 128;    // of 16 bytes, in a line of one weight row
constexpr int LINE_GROUPS = GROUP && GROUP < LINE ? LINE / GROUP : 1;

__device__ __forceinline__ int lines_in(int k) { return (k + LINE - 1) / LINE; }
__device__ __forceinline__ int units_in(int k) { return PACKED ? lines_in(k) * UNITS : k / 8; }

// Arithmetic on a register that holds two elements.
template <class T>
struct PairOf { using type = __half2; static constexpr bool FLOAT16 = true; };
template <>
struct PairOf<__nv_bfloat16> { using type = __nv_bfloat162; static constexpr bool FLOAT16 = false; };
using Pair = PairOf<scalar_t>::type;
constexpr bool FLOAT16 = PairOf<scalar_t>::FLOAT16;

__device__ __forceinline__ Pair pair_of(unsigned bits) { return *reinterpret_cast<const Pair*>(&bits); }
__device__ __forceinline__ unsigned bits_of(Pair pair) { return *reinterpret_cast<const unsigned*>(&pair); }
__device__ __forceinline__ unsigned minus(unsigned a, unsigned b) { return bits_of(__hsub2(pair_of(a), pair_of(b))); }
__device__ __forceinline__ unsigned times(unsigned a, unsigned b) { return bits_of(__hmul2(pair_of(a), pair_of(b))); }

__device__ __forceinline__ uint4 times(uint4 a, uint4 b) {
  return make_uint4(times(a.x, b.x), times(a.y, b.y), times(a.z, b.z), times(a.w, b.w));
}

// An integer code needs no conversion. Put in the low bits of a power of two whose last bit is worth 1, it gives
// that power plus the code: 1024 in float16, and 128 in bfloat16. For 8 bits that is too few, so there it is
// float's 2^23. The zero gets the same treatment, and the power drops out of their difference.
constexpr bool THROUGH_FLOAT = BITS == 8 && !FLOAT16;
constexpr unsigned POWER = THROUGH_FLOAT ? 0x4b000000 : FLOAT16 ? 0x64006400 : 0x43004300;

// Bytes `low` and `high` of `word` as a pair, each plus POWER; or, THROUGH_FLOAT, byte `low` as a float.
__device__ __forceinline__ unsigned plus_power(unsigned word, int low, int high) {
  return __byte_perm(word, POWER, THROUGH_FLOAT ? 0x7650 + low : 0x7050 + low + 256 * high);
}

// A group's scale and zero, ready for use.
struct alignas(8) Factors {
  unsigned scale, zero;

  // Weights 2i and 2i + 1 of a word of codes.
  __device__ __forceinline__ unsigned widen(unsigned word, int i) const {
    if (BITS == 4) return times(minus(plus_power(word >> i % 2 * 4 & 0x0f0f0f0f, i / 2, i / 2 + 2), zero), scale);
    if (FP8) {
      // An e4m3's exponent and mantissa, moved into a wider float's, give its value over a power of two.
      const unsigned high = __byte_perm(word, 0, i ? 0x3424 : 0x1404);
      const unsigned small = (high & 0x80008000) | (high & 0x7f007f00) >> (FLOAT16 ? 1 : 4);
      return times(times(small, FLOAT16 ? 0x5c005c00 : 0x7b807b80), scale);  // 2^8, 2^120
    }
    if (!THROUGH_FLOAT) return times(minus(plus_power(word, 2 * i, 2 * i + 1), zero), scale);
    const auto value = [&](int byte) {
      return __float_as_uint(__uint_as_float(plus_power(word, byte, byte)) - __uint_as_float(zero));
    };
    return times(__byte_perm(value(2 * i), value(2 * i + 1), 0x7632), scale);
  }
};

// What a lane takes of a line of one weight row: units lane % 4, and 4 more if the line has 8.
struct LaneUnits {
  uint4 at[UNITS / 4];

  // Its 8 weights in a step.
  __device__ __forceinline__ uint4 weights(int step, Factors f) const {
    if (!PACKED) return at[step % (UNITS / 4)];
    const unsigned words[] = {at[0].x, at[0].y, at[0].z, at[0].w};
    const auto pair = [&](int i) { return BITS == 4 ? f.widen(words[step], i) : f.widen(words[2 * step + i / 2], i % 2); };
    return make_uint4(pair(0), pair(1), pair(2), pair(3));
  }
};

__device__ __forceinline__ constexpr int group_of(int step) { return step * LINE_GROUPS / STEPS; }

// The scales and zeros of a line of one weight row, as they were loaded.
struct LineFactors {
  uint2 scales = {};
  unsigned zeros = 0x01010101u << (BITS == 4 ? 3 : 7);

  __device__ __forceinline__ Factors of(int group) const {
    const unsigned scale = __byte_perm(group < 2 ? scales.x : scales.y, 0, group % 2 ? 0x3232 : 0x1010);
    return {scale, plus_power(zeros, group, group)};
  }
};

template <int COUNT>
__device__ __forceinline__ unsigned load_bytes(const void* address) {
  if (COUNT == 1) return *static_cast<const uint8_t*>(address);
  return COUNT == 2 ? *static_cast<const uint16_t*>(address) : *static_cast<const unsigned*>(address);
}

// The groups that lie wholly before a line.
__device__ __forceinline__ int groups_before(int line) { return GROUP > LINE ? line >> 1 : GROUP ? line * LINE_GROUPS : 0; }
static_assert(GROUP <= 2 * LINE, "a group is at most two lines");

// A weight row's scales and zeros. Spare rows, which are negative, get the first row's.
struct RowFactors {
  const scalar_t* scales;
  const uint8_t* zeros;
  int first;

  static __device__ __forceinline__ RowFactors of(const scalar_t* scales, const uint8_t* zeros, int k, int row) {
    return {scales, zeros, max(row, 0) * (groups_before(lines_in(k) - 1) + LINE_GROUPS)};
  }

  // Of the line that is `ahead` after `line`. Kept apart, it becomes a constant in the load.
  __device__ __forceinline__ LineFactors load(int line, int ahead = 0) const {
    const int64_t group = GROUP > LINE ? first + groups_before(line + ahead)
                                       : int64_t(first + groups_before(line)) + groups_before(ahead);
    LineFactors loaded;
    if (LINE_GROUPS == 4) loaded.scales = *reinterpret_cast<const uint2*>(scales + group);
    else loaded.scales.x = load_bytes<2 * LINE_GROUPS>(scales + group);
    if (ZEROS) loaded.zeros = load_bytes<LINE_GROUPS>(zeros + group);
    return loaded;
  }
};
