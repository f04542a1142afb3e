// Dequantises a packed weight (see ops/packed.py), for a library GEMM. A thread takes one quarter of a tile,
// so four neighbours read 64 bytes together, and write 32 neighbouring weights at each step.
#include "dtypes.cuh"

constexpr int STEPS = 16 / BITS;

// Code `i` of the eight that a quarter has for one step.
__device__ __forceinline__ float value_of(const Pack<unsigned, 4>& quarter, int step, int i) {
  if (BITS == 4) return quarter.at[step] >> (i % 2 * 16 + i / 2 * 4) & 0xf;
  const unsigned code = quarter.at[(2 * step + i / 4) % 4] >> i % 4 * 8 & 0xff;
  // The exponent and mantissa of an e4m3, moved into a float16's, give its value over 256.
  return FP8 ? 256 * __half2float(__ushort_as_half((code & 0x80) << 8 | (code & 0x7f) << 7)) : code;
}

extern "C" __global__ void expand(
    const uint8_t* __restrict__ codes,    // [n, 16 * quarters]
    const scalar_t* __restrict__ scales,  // [n, groups]
    const uint8_t* __restrict__ zeros,    // [n, groups], or null
    scalar_t* __restrict__ out,           // [n, k]
    int k, int quarters, int groups, int group_shift, int middle) {
  const int64_t row = blockIdx.x;
  const int index = blockIdx.y * blockDim.x + threadIdx.x;
  if (index >= quarters) return;
  const Pack<unsigned, 4> quarter = reinterpret_cast<const Pack<unsigned, 4>*>(codes)[row * quarters + index];
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const int first = 32 * (index / 4 * STEPS + step) + 8 * (index % 4);
    const int64_t group = row * groups + (first >> group_shift);
    const float scale = to_float(scales[group]), zero = zeros ? zeros[group] : middle;
#pragma unroll
    for (int at = 0; at < 8; at += VECTOR) {
      float weights[VECTOR];
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) weights[i] = (value_of(quarter, step, at + i) - zero) * scale;
      if (first + at < k) store_floats(out + row * k + first + at, weights);
    }
  }
}
