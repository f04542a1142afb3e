// The cache write for fp8: each key and value is rounded to e4m3, with no scale.
#include "kv_write.cuh"
#include "rope.cuh"

extern "C" __global__ void rope_and_encode(
    const scalar_t* qkv, const float* rotations, const scalar_t* head_norms, scalar_t* q, const int* positions,
    const int* slots, float eps,
    uint8_t* k, uint8_t* v) {  // [block, kv_head, token, dim]
  const KvRow row = rope_row(qkv, rotations, head_norms, q, positions, slots, eps);
  if (!row.x) return;
  uint8_t* codes = (row.is_value ? v : k) + row.index * HEAD_DIM;
  for (int d = threadIdx.x % 32; d < HEAD_DIM; d += 32) codes[d] = to_e4m3(row.x[d]);
}
