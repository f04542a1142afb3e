// An 8-bit cache on 16-bit tensor cores. Codes are widened by a few integer operations, which every card has.
// Decode widens each fragment in registers. Prefill, whose warps all read the same tile, widens the tile once.
#pragma once

#include "flash_tiles.cuh"
#include "kv_read.cuh"

constexpr bool EIGHT_BIT = sizeof(kv_t) == 1;
using Codes = Tile<kv_t>;

// Byte i of four int8 codes. Its value plus 128 becomes the low mantissa of 2^23, which is then subtracted.
__device__ __forceinline__ float int8_at(unsigned word, int i) {
  return __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4b000000, 0x7440 + i)) - (8388608.0f + 128);
}

// Widen<T>::pair(word, odd) is bytes 0 and 2 of `word`, or 1 and 3, as two Ts. They are exact, and DIVISOR
// times too small.
template <class T>
struct Widen;

template <>
struct Widen<__half> {
  static constexpr float DIVISOR = KV_FP8 ? 256 : KV_INT8 ? 64 : 1;

  __device__ __forceinline__ static unsigned pair(unsigned word, int odd) {
    if (KV_FP8) {
      if (!odd) word <<= 8;
      return (word & 0x80008000) | (word >> 1 & 0x3f803f80);
    }
    const unsigned biased = __byte_perm(word ^ 0x80808080, 0x4c, odd ? 0x4341 : 0x4240);  // 18 + code / 64
    const __half2 codes = __hsub2(*reinterpret_cast<const __half2*>(&biased), __float2half2_rn(18));
    return *reinterpret_cast<const unsigned*>(&codes);
  }
};

#if __CUDA_ARCH__ >= 800
template <>
struct Widen<__nv_bfloat16> {
  static constexpr float DIVISOR = 1;

  __device__ __forceinline__ static unsigned pair(unsigned word, int odd) {
    if (KV_INT8) return __byte_perm(__float_as_uint(int8_at(word, odd)), __float_as_uint(int8_at(word, 2 + odd)), 0x7632);
    if (!odd) word <<= 8;
    const unsigned tiny = (word & 0x80008000) | (word >> 4 & 0x07f007f0);  // the value over 2^120
    const __nv_bfloat162 codes = __hmul2(*reinterpret_cast<const __nv_bfloat162*>(&tiny), __float2bfloat162_rn(0x1p120f));
    return *reinterpret_cast<const unsigned*>(&codes);
  }
};
#endif

using Wide = Widen<scalar_t>;

// Widening takes an e4m3 NaN for 480, so NaN is looked for apart, four codes at a time. It alone has seven
// ones, so adding 1 flips its sign bit.
struct NanWatch {
  unsigned flipped = 0;

  __device__ __forceinline__ void see(unsigned codes) { flipped |= codes ^ (codes + 0x01010101); }
  __device__ __forceinline__ bool saw_one() const { return KV_FP8 && flipped & 0x80808080; }
};

// Two slices of a slab of codes. Where the slices are odd in number, the last is loaded twice.
template <bool TRANSPOSED>
__device__ __forceinline__ void load_codes(unsigned (&out)[4], const kv_t* tile, int row, int second, int j) {
  const kv_t* address = Codes::along(tile, Codes::place(row, j + 1 < SLICES ? second : 0), j);
  TRANSPOSED ? ptx::ldmatrix_x4_trans(out, address) : ptx::ldmatrix_x4(out, address);
}

// At the widest heads a decode tile has 8 rows, and registers are short. So an even slice's fragment has the next
// slice in its other 8 rows. What the odd slices add to the scores comes out in those rows of `odd_scores`.
constexpr bool FOLDED_QUERIES = HEAD_DIM > 128;

// scores += the queries times a slab of keys. Lane 4g + t gets dims 4t to 4t + 3 of key g. A dot product
// allows any order, so (4t, 4t + 2) and (4t + 1, 4t + 3) are its two registers, and so are the queries'.
__device__ __forceinline__ void add_code_scores(
    float (&scores)[2][4], float (&odd_scores)[2][4], const unsigned (&q)[SLICES][1][4], const kv_t* k_tile, NanWatch& watch) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < SLICES; j += 2) {
    unsigned k[4];  // 0-1: keys 0-7 in slices j and j + 1; 2-3: keys 8-15
    load_codes<false>(k, k_tile, 8 * (lane / 16) + lane % 8, lane / 8 % 2, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      watch.see(k[i]);
      const unsigned low = Wide::pair(k[i], 0), high = Wide::pair(k[i], 1);
      if (FOLDED_QUERIES && i % 2) mma<scalar_t>(odd_scores[i / 2], q[j][0], low, high);
      else if (j + i % 2 < SLICES) mma<scalar_t>(scores[i / 2], q[j + i % 2][0], low, high);
    }
  }
}

// result += weights times a slab of values. Transposed, a lane gets two dims of two keys. So tile 2j of the
// result has the even dims of slice j, and tile 2j + 1 the odd ones.
template <int HALVES>
__device__ __forceinline__ void add_code_values(
    Softmax<1, HALVES>& softmax, const unsigned (&weights)[4], const kv_t* v_tile, NanWatch& watch) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < SLICES; j += 2) {
    unsigned v[4];  // 0-1: keys 0-7 and 8-15 in slice j; 2-3: in slice j + 1
    load_codes<true>(v, v_tile, lane % 16, lane / 16, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int next = i / 2, odd = i % 2;
      watch.see(v[i]);
      if (j + next < SLICES) softmax.add(0, 2 * j + i, weights, Wide::pair(v[2 * next], odd), Wide::pair(v[2 * next + 1], odd));
    }
  }
}

// Where COUNT rows of codes wait to be widened: in the second half of the rows that they will become.
template <int COUNT>
__device__ __forceinline__ kv_t* codes_in(scalar_t* rows) { return reinterpret_cast<kv_t*>(rows + COUNT * HEAD_DIM / 2); }

// One warp widens them in place, front to back. They come out as Wide gives them, or if SCALED as int8
// codes times their row's scale, which lane r brings for row r.
template <int COUNT, bool SCALED>
__device__ __forceinline__ void widen_rows(scalar_t* rows, float row_scale = 1) {
  __syncwarp();  // every lane's copies have arrived
#pragma unroll 1  // unrolled, its addresses would be kept in registers that the softmax needs
  for (int i = 0; i < (COUNT * UNITS + 31) / 32; ++i) {
    const unsigned index = 32 * i + threadIdx.x % 32, row = index / UNITS, unit = index % UNITS;
    const bool inside = COUNT * UNITS % 32 == 0 || index < COUNT * UNITS;
    uint2 codes = make_uint2(0, 0);
    if (inside) codes = *reinterpret_cast<const uint2*>(codes_in<COUNT>(rows) + Codes::place(row, unit / 2) + 8 * (unit % 2));
    const float scale = SCALED ? __shfl_sync(FULL_WARP, row_scale, row) : 1.0f;
    __syncwarp();  // the stores may land on these codes, though never on later ones
    unsigned pairs[4];
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const unsigned word = p < 2 ? codes.x : codes.y;
      pairs[p] = SCALED ? pack_pair<scalar_t>(int8_at(word, 2 * (p % 2)) * scale, int8_at(word, 2 * (p % 2) + 1) * scale)
                        : Wide::pair(__byte_perm(word, 0, 0x3120), p % 2);
    }
    NanWatch watch;
    watch.see(codes.x), watch.see(codes.y);
    if (watch.saw_one()) pairs[0] = ~0u;  // NaN in either 16-bit type
    if (inside) *reinterpret_cast<uint4*>(rows + Rows::place(row, unit)) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
  }
}
