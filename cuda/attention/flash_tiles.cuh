// What flash decode and prefill share: swizzled tiles in shared memory, and a warp's online softmax
// held in tensor-core fragments. A slab is 16 keys, which lie in one run of one cache block.
#pragma once

#include "reduce.cuh"
#include "tensor_core.cuh"
#include "visible.cuh"

constexpr int SLAB = 16;
constexpr int SLICES = HEAD_DIM / 16;  // steps of an mma along a row
static_assert(sizeof(scalar_t) == 2 && HEAD_DIM % 16 == 0 && BLOCK_SIZE % SLAB == 0, "flash cannot take this spec");

// Rows of HEAD_DIM elements in shared memory, in units of 16 bytes. The 8 rows that ldmatrix reads must hit
// all 32 banks, which hold 8 units. So each aligned group of SPAN units is permuted by an XOR: with 8, 16 or
// 32 units in a row, unit u of row r is at u ^ (r % 8). Other lengths stagger the rows by themselves, and
// need fewer bits of the XOR. With no padding, a copy of consecutive units has no conflicts either.
template <class T>
struct Tile {
  static constexpr int PER_UNIT = 16 / sizeof(T), UNITS = HEAD_DIM / PER_UNIT;
  static constexpr int SPAN = UNITS % 8 ? UNITS & -UNITS : 8;  // the greatest common divisor with 8

  __device__ __forceinline__ static unsigned twist(unsigned row) { return row % 8 / (8 / SPAN); }
  __device__ __forceinline__ static unsigned place(unsigned row, unsigned unit) {
    return row * HEAD_DIM + (unit ^ twist(row)) * PER_UNIT;
  }

  // An even number of units on from the place of unit 0 or 1. So written, a row needs four addresses in registers.
  __device__ __forceinline__ static const T* along(const T* tile, unsigned place, int units) {
    return tile + (place ^ units % SPAN * PER_UNIT) + units / SPAN * SPAN * PER_UNIT;
  }
};

using Rows = Tile<scalar_t>;
constexpr int UNITS = Rows::UNITS;

// One warp starts copying a slab, or half of one. Rows from `valid` on become zeros: the cache may hold
// NaN there, and a weight of zero would not remove it.
template <int COUNT = SLAB, class T>
__device__ __forceinline__ void copy_slab(T* tile, const T* source, int valid) {
  constexpr int ROW = Tile<T>::UNITS, PER_UNIT = Tile<T>::PER_UNIT;
  // A copy is 128 bytes of each of four rows where that divides them, which needs two addresses in registers.
  // Otherwise it is 32 consecutive units.
  constexpr bool LINES = ROW % 8 == 0;
  const unsigned lane = threadIdx.x % 32, first = LINES ? lane / 8 * ROW + lane % 8 : lane;
  source += first * PER_UNIT;
  constexpr int AT_ONCE = COUNT == SLAB && HEAD_DIM > 128 ? ROW / 8 : 8;  // the widest heads lack the registers for more
#pragma unroll AT_ONCE
  for (int i = 0; i < (COUNT * ROW + 31) / 32; ++i) {
    if constexpr (LINES) {
      const int down = 4 * (i / (ROW / 8)), across = 8 * PER_UNIT * (i % (ROW / 8));
      T* target = tile + Tile<T>::place(lane / 8 + down % 8, lane % 8) + down / 8 * 8 * HEAD_DIM + across;
      copy_async(target, source + down * HEAD_DIM + across, down < valid - int(lane / 8));
    } else if (32 * (i + 1) <= COUNT * ROW || 32 * i + lane < COUNT * ROW) {
      const unsigned index = 32 * i + lane, row = index / ROW;
      copy_async(tile + (index ^ Tile<T>::twist(row)) * PER_UNIT, source + 32 * i * PER_UNIT, int(row) < valid);
    }
  }
}

// Two tiles of weights, packed in pairs, are already an A operand.
template <int HALVES>
__device__ __forceinline__ void pack_weights(unsigned (&a)[4], const float (&first)[4], const float (&second)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* pair = (i < 2 ? first : second) + 2 * (i % 2);
    a[i] = i % 2 < HALVES ? pack_pair<scalar_t>(pair[0], pair[1]) : 0;
  }
}

// 16 * M query rows. Of each 16, a lane has rows lane / 4 (half 0) and lane / 4 + 8 (half 1).
// HALVES is 1 when the second is never used.
template <int M, int HALVES = 2>
struct Softmax {
  // The widest heads would leave no registers over, so there the unused half holds every other 8 dims.
  static constexpr bool FOLDED = HALVES == 1 && HEAD_DIM > 128;
  float result[M][FOLDED ? SLICES : 2 * SLICES][4];
  float largest[M][2];  // of the unscaled scores
  float total[M][2];    // this lane's share, until finish()

  __device__ __forceinline__ Softmax() : result(), total() {
#pragma unroll
    for (int i = 0; i < 2 * M; ++i) largest[i / 2][i % 2] = -INFINITY;
  }

  // This lane's two results in tile `tile` of 8 dims.
  __device__ __forceinline__ float* pair(int m, int tile, int half) {
    return FOLDED ? result[m][tile / 2] + 2 * (tile % 2) : result[m][tile] + 2 * half;
  }

  // That tile += weights times 16 keys' values.
  __device__ __forceinline__ void add(int m, int tile, const unsigned (&weights)[4], unsigned v0, unsigned v1) {
    const unsigned lowered[4] = {0, weights[0], 0, weights[2]};
    if (FOLDED && tile % 2) mma<scalar_t>(result[m][tile / 2], lowered, v0, v1);
    else mma<scalar_t>(result[m][FOLDED ? tile / 2 : tile], weights, v0, v1);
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
      for (int i = 0; i < 4 * SLICES; ++i) pair(m, i / 2, half)[i % 2] *= fade;
    }
  }

  // result += weights times V.
  template <int N>
  __device__ __forceinline__ void add_values(const float (&weights)[M][2 * N][4], const scalar_t* v_tile) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int n = 0; n < N; ++n) {
      unsigned a[M][4];
#pragma unroll
      for (int m = 0; m < M; ++m) pack_weights<HALVES>(a[m], weights[m][2 * n], weights[m][2 * n + 1]);
#pragma unroll
      for (int j = 0; j < SLICES; ++j) {
        unsigned v[4];  // 0-1: the slice's first 8 dims; 2-3: the rest
        ptx::ldmatrix_x4_trans(v, Rows::along(v_tile, Rows::place(lane % 16, lane / 16), 2 * j) + SLAB * n * HEAD_DIM);
#pragma unroll
        for (int m = 0; m < M; ++m) {
          add(m, 2 * j, a[m], v[0], v[1]);
          add(m, 2 * j + 1, a[m], v[2], v[3]);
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
    ptx::ldmatrix_x4(k, Rows::along(k_tile, Rows::place(8 * (lane / 16) + lane % 8, lane / 8 % 2), 2 * j) + SLAB * n * HEAD_DIM);
#pragma unroll
    for (int m = 0; m < M; ++m) {
      mma<scalar_t>(scores[m][2 * n], q[m], k[0], k[1]);
      mma<scalar_t>(scores[m][2 * n + 1], q[m], k[2], k[3]);
    }
  }
}

// Hides from one row the keys of slab n that a query at `position` may not see. The slab starts at `first_key`.
template <int TILES>
__device__ __forceinline__ void mask_row(float (&scores)[TILES][4], int n, int half, int first_key, int position) {
  const int own = first_key + 2 * (threadIdx.x % 4), last = position - own;  // counted from this lane's first key
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int key = 8 * (i / 2) + i % 2;
    const bool sink = SINKS && key < SINKS - own;
    if (key > last || (WINDOW && key <= last - WINDOW && !sink)) scores[2 * n + i / 2][2 * half + i % 2] = -INFINITY;
  }
}
