// The cache write for int8: each key and value is scaled so that its largest dim is 127 or -127.
#include "kv_write.cuh"
#include "reduce.cuh"
#include "rope.cuh"

extern "C" __global__ void rope_and_encode(
    const scalar_t* qkv, const float* rotations, const scalar_t* head_norms, scalar_t* q, const int* positions,
    const int* slots, float eps,
    int8_t* k, int8_t* v,                // [block, kv_head, token, dim]
    float* k_scales, float* v_scales) {  // [block, kv_head, token]
  const KvRow row = rope_row(qkv, rotations, head_norms, q, positions, slots, eps);
  if (!row.x) return;
  const int lane = threadIdx.x % 32;
  float largest = 0;
  for (int d = lane; d < HEAD_DIM; d += 32) largest = fmaxf(largest, magnitude(row.x[d]));
  const float scale = int8_scale(warp_reduce(largest, Max()));

  int8_t* codes = (row.is_value ? v : k) + row.index * HEAD_DIM;
  for (int d = lane; d < HEAD_DIM; d += 32) codes[d] = to_int8(row.x[d], scale);
  if (lane == 0) (row.is_value ? v_scales : k_scales)[row.index] = scale;
}
