// The cache write for fp8: each key and value is rounded to e4m3, with no scale.
#include "rope.cuh"

// To the nearest, ties to even. The format has no infinity, so larger values are clamped to 448.
__device__ __forceinline__ uint8_t to_e4m3(float x) {
  const float size = fminf(fabsf(x), 448.0f);
  const unsigned bits = __float_as_uint(size);
  const unsigned normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);  // keeps 3 of 23 bits
  const unsigned code = size < 1.0f / 64 ? unsigned(rintf(size * 512)) : normal;           // subnormals count 2^-9s
  return (__float_as_uint(x) >> 24 & 0x80) | code;
}

extern "C" __global__ void rope_and_encode(
    const scalar_t* qkv, const float* rotations, const scalar_t* head_norms, scalar_t* q, const int* positions,
    const int* slots, float eps,
    uint8_t* k, uint8_t* v) {  // [block, kv_head, token, dim]
  const KvRow row = rope_row(qkv, rotations, head_norms, q, positions, slots, eps);
  if (!row.x) return;
  uint8_t* codes = (row.is_value ? v : k) + row.index * HEAD_DIM;
  for (int d = threadIdx.x % 32; d < HEAD_DIM; d += 32) codes[d] = to_e4m3(row.x[d]);
}
