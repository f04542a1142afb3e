// What flash decode and prefill share: swizzled tiles in shared memory, and a warp's online softmax
// held in tensor-core fragments. A slab is 16 keys, which lie in one run of one cache block.
#pragma once

#include "paged.cuh"
#include "reduce.cuh"
#include "tensor_core.cuh"

constexpr int WARPS = 4;
constexpr int SLAB = 16;
constexpr int UNITS = HEAD_DIM / 8;    // 16-byte units in a row
constexpr int SLICES = HEAD_DIM / 16;  // steps of an mma along a row
static_assert(sizeof(scalar_t) == 2 && UNITS % 8 == 0 && BLOCK_SIZE % SLAB == 0, "flash cannot take this spec");

// Unit u of row r is stored at u ^ (r % 8), so the 8 rows that ldmatrix reads hit all 32 banks.
__device__ __forceinline__ unsigned swizzle(unsigned row, unsigned unit) { return row * HEAD_DIM + (unit ^ row % 8) * 8; }

// Where slice j is, given the place of slice 0. So written, all the slices need four addresses in registers.
__device__ __forceinline__ const scalar_t* slice(const scalar_t* tile, unsigned place, int j) {
  return tile + (place ^ 16 * (j % 4)) + 64 * (j / 4);
}

// One warp starts copying a slab, or half of one. Rows from `valid` on become zeros: the cache may hold
// NaN there, and a weight of zero would not remove it.
template <int COUNT = SLAB>
__device__ __forceinline__ void copy_slab(scalar_t* tile, const scalar_t* source, int valid) {
  const int row = threadIdx.x % 32 / 8, unit = threadIdx.x % 8;  // a copy is 128 bytes of each of four rows
  source += row * HEAD_DIM + 8 * unit;
  valid -= row;
#pragma unroll
  for (int i = 0; i < COUNT * UNITS / 32; ++i) {
    const int down = 4 * (i / (UNITS / 8)), across = 64 * (i % (UNITS / 8));
    scalar_t* target = tile + swizzle(row + down % 8, unit) + down / 8 * 8 * HEAD_DIM + across;
    copy_async(target, source + down * HEAD_DIM + across, down < valid);
  }
}

// 16 * M query rows. Of each 16, a lane has rows lane / 4 (half 0) and lane / 4 + 8 (half 1).
// HALVES is 1 when the second is never used.
template <int M, int HALVES = 2>
struct Softmax {
  float result[M][2 * SLICES][4];
  float largest[M][2];  // of the unscaled scores
  float total[M][2];    // this lane's share, until finish()

  __device__ __forceinline__ Softmax() : result(), total() {
#pragma unroll
    for (int i = 0; i < 2 * M; ++i) largest[i / 2][i % 2] = -INFINITY;
  }

  // Takes the scores of N slabs, and turns them into weights in place.
  template <int N>
  __device__ __forceinline__ void weigh(float (&scores)[M][2 * N][4], float scale_log2) {
#pragma unroll
    for (int row = 0; row < M * HALVES; ++row) {
      const int m = row / HALVES, half = row % HALVES;
      float raised = largest[m][half];
#pragma unroll
      for (int i = 0; i < 4 * N; ++i) raised = fmaxf(raised, scores[m][i / 2][2 * half + i % 2]);
      raised = warp_reduce<4>(raised, Max());
      const float shift = shift_for(raised) * scale_log2;
      const float fade = ptx::exp2((largest[m][half] - shift_for(raised)) * scale_log2);
      largest[m][half] = raised;
      total[m][half] *= fade;
#pragma unroll
      for (int i = 0; i < 4 * N; ++i) {
        float& score = scores[m][i / 2][2 * half + i % 2];
        score = ptx::exp2(score * scale_log2 - shift);
        total[m][half] += score;
      }
#pragma unroll
      for (int i = 0; i < 4 * SLICES; ++i) result[m][i / 2][2 * half + i % 2] *= fade;
    }
  }

  // result += weights times V. Two tiles of scores, packed in pairs, are already an A operand.
  template <int N>
  __device__ __forceinline__ void add_values(const float (&weights)[M][2 * N][4], const scalar_t* v_tile) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int n = 0; n < N; ++n) {
      unsigned a[M][4];
#pragma unroll
      for (int i = 0; i < 4 * M; ++i) {
        const float* pair = weights[i / 4][2 * n + i % 4 / 2] + 2 * (i % 2);
        a[i / 4][i % 4] = i % 2 < HALVES ? pack_pair<scalar_t>(pair[0], pair[1]) : 0;
      }
#pragma unroll
      for (int j = 0; j < SLICES; ++j) {
        unsigned v[4];  // 0-1: the slice's first 8 dims; 2-3: the rest
        ptx::ldmatrix_x4_trans(v, slice(v_tile, swizzle(lane % 16, lane / 16), j) + SLAB * n * HEAD_DIM);
#pragma unroll
        for (int m = 0; m < M; ++m) {
          mma<scalar_t>(result[m][2 * j], a[m], v[0], v[1]);
          mma<scalar_t>(result[m][2 * j + 1], a[m], v[2], v[3]);
        }
      }
    }
  }

  __device__ __forceinline__ void finish() {
#pragma unroll
    for (int row = 0; row < M * HALVES; ++row) {
      total[row / HALVES][row % HALVES] = warp_reduce<4>(total[row / HALVES][row % HALVES], Sum());
    }
  }
};

// scores += slice j of the queries times slice j of N slabs of keys.
template <int M, int N>
__device__ __forceinline__ void add_scores(
    float (&scores)[M][2 * N][4], const unsigned (&q)[M][4], const scalar_t* k_tile, int j) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int n = 0; n < N; ++n) {
    unsigned k[4];  // 0-1: the slab's keys 0-7; 2-3: keys 8-15
    ptx::ldmatrix_x4(k, slice(k_tile, swizzle(8 * (lane / 16) + lane % 8, lane / 8 % 2), j) + SLAB * n * HEAD_DIM);
#pragma unroll
    for (int m = 0; m < M; ++m) {
      mma<scalar_t>(scores[m][2 * n], q[m], k[0], k[1]);
      mma<scalar_t>(scores[m][2 * n + 1], q[m], k[2], k[3]);
    }
  }
}

// Hides from one row the keys that a query at `position` may not see. The scores start at `first_key`.
template <int N>
__device__ __forceinline__ void mask_row(float (&scores)[2 * N][4], int half, int first_key, int position) {
  const int last = position - first_key - 2 * (threadIdx.x % 4);  // counted from this lane's first key
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) {
    const int key = 8 * (i / 2) + i % 2;
    if (key > last || (WINDOW && key <= last - WINDOW)) scores[i / 2][2 * half + i % 2] = -INFINITY;
  }
}
