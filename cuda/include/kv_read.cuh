// Reads a cache in the model's own type, or in one of the bundled 8-bit formats.
#pragma once

#include "paged.cuh"

// AttentionSpec.defines has these only where the spec has a format.
#ifndef KV_DTYPE
#define KV_DTYPE DTYPE
#endif
#ifndef KV_FP8
#define KV_FP8 0
#endif
#ifndef KV_INT8
#define KV_INT8 0
#endif

using kv_t = KV_DTYPE;

// A stored element as a float. In int8 it is still to be multiplied by its row's scale.
__device__ __forceinline__ float kv_float(scalar_t x) { return to_float(x); }
__device__ __forceinline__ float kv_float(int8_t code) { return code; }
// The exponent and mantissa of an e4m3, moved into a float16's, give its value over 256, even if subnormal.
__device__ __forceinline__ float kv_float(uint8_t code) {
  return (code & 0x7f) == 0x7f ? NAN : 256 * __half2float(__ushort_as_half((code & 0x80) << 8 | (code & 0x7f) << 7));
}

// N elements in one access. The address must be aligned to their size.
template <int N>
__device__ __forceinline__ void load_kv(float (&out)[N], const kv_t* address) {
  const Pack<kv_t, N> pack = *reinterpret_cast<const Pack<kv_t, N>*>(address);
#pragma unroll
  for (int i = 0; i < N; ++i) out[i] = kv_float(pack.at[i]);
}

// The scale of a `kv_row`. Only int8 has any, and `scales` is otherwise null.
__device__ __forceinline__ float kv_scale(const float* scales, int64_t row) { return KV_INT8 ? scales[row] : 1.0f; }
