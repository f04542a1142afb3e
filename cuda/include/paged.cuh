// The layout of the KV cache, for kernels built with AttentionSpec.defines.
#pragma once

#include "dtypes.cuh"

constexpr int GROUP = NUM_HEADS / NUM_KV_HEADS;  // query heads per KV head
constexpr float LOG2_E = 1.4426950408889634f;

// The index of a position's row in [block, kv_head, token]. A pool can pass 2^31 elements.
__device__ __forceinline__ int64_t kv_row(int block, int kv_head, int position) {
  return (int64_t(block) * NUM_KV_HEADS + kv_head) * BLOCK_SIZE + unsigned(position) % BLOCK_SIZE;
}

// Where that row starts in [block, kv_head, token, dim].
__device__ __forceinline__ int64_t kv_offset(int block, int kv_head, int position) {
  return kv_row(block, kv_head, position) * HEAD_DIM;
}

// The first key that the query at this position sees.
__device__ __forceinline__ int first_visible(int position) { return WINDOW ? max(position - WINDOW + 1, 0) : 0; }

// What to subtract from scores before exp2. With no key seen yet, it avoids infinity minus infinity.
__device__ __forceinline__ float shift_for(float largest) { return largest == -INFINITY ? 0.0f : largest; }
