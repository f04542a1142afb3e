// One item of a split-KV plan on CUDA cores, for `split_kv` and `quest`.
//
// A warp takes 32 keys at a time: a lane per key for the scores, then a lane per dim for the values.
#pragma once

#include "kv_read.cuh"
#include "kv_splits.cuh"
#include "reduce.cuh"
#include "visible.cuh"

constexpr int WARPS = 4;
constexpr int DIMS_PER_LANE = (HEAD_DIM + 31) / 32;
constexpr bool GAPS = SINKS || MISSING_BLOCKS;  // whether an item can have keys that are not to be read

struct Cache {
  const kv_t *k_blocks, *v_blocks;
  const float *k_scales, *v_scales;
};

struct Shared {
  int64_t offsets[WARPS][32];  // -1 in a gap
  float weights[WARPS][HEADS][32];
  float q[HEADS][HEAD_DIM];
  WarpState states[WARPS];
};

__device__ __forceinline__ void attend(const Item& item, int kv_head, const Cache& cache, const int* table, Shared& shared) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  float largest[HEADS], total[HEADS] = {}, result[HEADS][DIMS_PER_LANE] = {};
#pragma unroll
  for (int h = 0; h < HEADS; ++h) largest[h] = -INFINITY;

  const int position = item.kv_len - 1;
  const KeyWalk walk(position);
  const int first = max(item.start, SINKS ? walk.start : first_visible(position));
  for (int base = first + 32 * warp; base < item.end; base += 32 * WARPS) {
    const int key = walk.key(base + lane);
    bool seen = base + lane < item.end && (!SINKS || next_visible(position, key) == key);
    const int block = seen ? table[key / BLOCK_SIZE] : 0;
    seen = seen && !is_missing(block);
    const int64_t row = kv_row(block, kv_head, key);
    shared.offsets[warp][lane] = GAPS && !seen ? -1 : row * HEAD_DIM;
    float scores[HEADS] = {}, k_scale = 1, v_scale = 1;
    if (seen) {
      k_scale = kv_scale(cache.k_scales, row), v_scale = kv_scale(cache.v_scales, row);
#pragma unroll 4
      for (int d = 0; d < HEAD_DIM; d += VECTOR) {
        float k[VECTOR];
        load_kv(k, cache.k_blocks + row * HEAD_DIM + d);
#pragma unroll
        for (int i = 0; i < HEADS * VECTOR; ++i) scores[i / VECTOR] += shared.q[i / VECTOR][d + i % VECTOR] * k[i % VECTOR];
      }
    }
#pragma unroll
    for (int h = 0; h < HEADS; ++h) {
      const float score = seen ? scores[h] * k_scale : -INFINITY;
      const float raised = fmaxf(largest[h], warp_reduce(score, Max()));
      const float shift = GAPS ? shift_for(raised) : raised;
      const float fade = ptx::exp2(largest[h] - shift), weight = ptx::exp2(score - shift);
      largest[h] = raised;
      total[h] = total[h] * fade + weight;  // this lane's share
      shared.weights[warp][h][lane] = weight * v_scale;
#pragma unroll
      for (int i = 0; i < DIMS_PER_LANE; ++i) result[h][i] *= fade;
    }
    __syncwarp();
#pragma unroll 4
    for (int j = 0; j < min(32, item.end - base); ++j) {
      const int64_t at = shared.offsets[warp][j];
      if (GAPS && at < 0) continue;
#pragma unroll
      for (int i = 0; i < DIMS_PER_LANE; ++i) {
        const float v = 32 * i + lane < HEAD_DIM ? kv_float(cache.v_blocks[at + 32 * i + lane]) : 0.0f;
#pragma unroll
        for (int h = 0; h < HEADS; ++h) result[h][i] += shared.weights[warp][h][j] * v;
      }
    }
    __syncwarp();
  }

  WarpState& state = shared.states[warp];
#pragma unroll
  for (int h = 0; h < HEADS; ++h) {
    const float sum = largest[h] == -INFINITY ? 0.0f : warp_reduce(total[h], Sum());
    if (lane == 0) state.largest[h] = largest[h], state.total[h] = sum;
#pragma unroll
    for (int i = 0; i < DIMS_PER_LANE; ++i) {
      if (32 * i + lane < HEAD_DIM) state.result[h][32 * i + lane] = result[h][i];
    }
  }
}

// The whole thread block calls this.
__device__ __forceinline__ void serve_item(
    const Item& item, int head_tile, const scalar_t* q, const Cache& cache, const int* table, float scale,
    Shared& shared, Partials workspace, scalar_t* out) {
  const scalar_t* queries = q + (int64_t(item.token) * NUM_HEADS + head_tile * HEADS) * HEAD_DIM;
  for (int i = threadIdx.x; i < HEADS * HEAD_DIM; i += blockDim.x) {
    shared.q[i / HEAD_DIM][i % HEAD_DIM] = to_float(queries[i]) * scale * LOG2_E;
  }
  __syncthreads();
  attend(item, head_tile * HEADS / GROUP, cache, table, shared);
  finish_item<WARPS>(item, head_tile, reinterpret_cast<const char*>(shared.states), sizeof(WarpState), workspace, out);
}
