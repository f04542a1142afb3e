// Adds up the softmax weight on each block of each decoding sequence, after an attention kernel has left
// the log of each head's total. Its one idea: score the keys again, so that nothing per key need be stored.
//
// A warp owns a block's sum, with a lane per key and KV head. So there are no atomics, and the order is fixed.
#include "dependent_launch.cuh"
#include "kv_read.cuh"
#include "reduce.cuh"
#include "visible.cuh"

extern "C" __global__ void add_block_scores(
    const scalar_t* __restrict__ q,        // [token, head, dim]
    const kv_t* __restrict__ k_blocks,     // [block, kv_head, token, dim]
    const float* __restrict__ k_scales,    // [block, kv_head, token], in int8
    const float* __restrict__ log_totals,  // [token, head], in log2
    float* __restrict__ block_scores,      // [seat, table_stride]
    const int* __restrict__ seats, const int* __restrict__ query_starts, const int* __restrict__ kv_lens,
    const int* __restrict__ block_tables, int table_stride, float scale) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int seq = blockIdx.x, token = query_starts[seq], position = kv_lens[seq] - 1;
  if (query_starts[seq + 1] - token != 1) return;
  const int lane = threadIdx.x % 32, warps = blockDim.x / 32;

  for (int index = blockIdx.y * warps + threadIdx.x / 32; index * BLOCK_SIZE <= position; index += gridDim.y * warps) {
    const int first = index * BLOCK_SIZE;
    if (next_visible(position, first) >= first + BLOCK_SIZE) continue;
    const int block = block_tables[int64_t(seq) * table_stride + index];
    if (is_missing(block)) continue;

    float mass = 0;
    for (int i = lane; i < NUM_KV_HEADS * BLOCK_SIZE; i += 32) {
      const int kv_head = i / BLOCK_SIZE, key = first + i % BLOCK_SIZE;
      if (key > position || next_visible(position, key) != key) continue;
      const int64_t row = kv_row(block, kv_head, key), heads = int64_t(token) * NUM_HEADS + kv_head * GROUP;
      float scores[GROUP] = {};
#pragma unroll 1
      for (int d = 0; d < HEAD_DIM; d += VECTOR) {
        float k[VECTOR], query[VECTOR];
        load_kv(k, k_blocks + row * HEAD_DIM + d);
#pragma unroll
        for (int h = 0; h < GROUP; ++h) {
          load_floats(query, q + (heads + h) * HEAD_DIM + d);
#pragma unroll
          for (int j = 0; j < VECTOR; ++j) scores[h] += query[j] * k[j];
        }
      }
      const float scale_log2 = scale * LOG2_E * kv_scale(k_scales, row);
#pragma unroll
      for (int h = 0; h < GROUP; ++h) mass += exp2f(scores[h] * scale_log2 - log_totals[heads + h]);
    }
    mass = warp_reduce(mass, Sum());
    if (lane == 0) block_scores[int64_t(seats[seq]) * table_stride + index] += mass / NUM_HEADS;
  }
}
