// Tiled prefill on tensor cores. Its one idea: keep a tile of queries and its softmax on the chip
// while tiles of KEYS keys stream past, so that the matrix of scores is never stored.
//
// It always reads the cache, so fresh prompts, chunks and prefix hits are one path. Row r of a
// sequence is token r / GROUP, head r % GROUP: the heads that share a KV head share its loads.
#include "dependent_launch.cuh"
#include "flash_bytes.cuh"

constexpr int WARPS = 4;
constexpr int M = ROWS / (16 * WARPS);  // mma tiles of query rows per warp
constexpr int N = KEYS / SLAB;
constexpr int SHARE = KEYS / WARPS;     // the rows of a tile that one warp copies
static_assert(SHARE == SLAB || SHARE == SLAB / 2, "a warp's rows must lie in one cache block");

struct Shared {
  scalar_t q[ROWS * HEAD_DIM], k[KEYS * HEAD_DIM], v[KEYS * HEAD_DIM];
};

// Where a sequence's row starts in q and out, counted from that sequence's first row of this KV head.
__device__ __forceinline__ int64_t row_offset(unsigned row) {
  return (int64_t(row / GROUP) * NUM_HEADS + row % GROUP) * HEAD_DIM;
}

// Calls visit(place in the warp's tile, row of the sequence, dim) for this lane's 16-byte units.
template <class Visit>
__device__ __forceinline__ void for_own_units(int warp_row, Visit visit) {
#pragma unroll
  for (int i = 0; i < 16 * M * UNITS / 32; ++i) {
    const int index = 32 * i + threadIdx.x % 32, row = index / UNITS, unit = index % UNITS;
    visit(Rows::place(row, unit), warp_row + row, 8 * unit);
  }
}

// Leaves the warp's finished rows where its queries were, so that they can be stored 16 bytes at a time.
__device__ __forceinline__ void stage_result(scalar_t* tile, const Softmax<M>& softmax) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < 2 * M; ++row) {
    const int m = row / 2, half = row % 2;
    const float inverse = __fdividef(KV_FP8 ? Wide::DIVISOR : 1, softmax.total[m][half]);
#pragma unroll
    for (int unit = 0; unit < UNITS; ++unit) {
      const float* pair = softmax.result[m][unit] + 2 * half;
      *reinterpret_cast<unsigned*>(tile + Rows::place(8 * row + lane / 4, unit) + 2 * (lane % 4)) =
          pack_pair<scalar_t>(pair[0] * inverse, pair[1] * inverse);
    }
  }
}

// Multiplies each key's scores by its scale, which lane key % 32 has. Scaled and rounded keys would be less
// exact, and the softmax magnifies that.
__device__ __forceinline__ void scale_scores(float (&scores)[M][2 * N][4], const float (&key_scales)[KEYS / 32]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) {
    const float scale = __shfl_sync(FULL_WARP, key_scales[i / 8], 8 * (i / 2 % 4) + 2 * (threadIdx.x % 4) + i % 2);
#pragma unroll
    for (int row = 0; row < 2 * M; ++row) scores[row / 2][i / 2][2 * (row % 2) + i % 2] *= scale;
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) flash_prefill(
    const scalar_t* __restrict__ q,      // [token, head, dim]
    const kv_t* __restrict__ k_blocks,   // [block, kv_head, token, dim]
    const kv_t* __restrict__ v_blocks,   // the same
    const float* __restrict__ k_scales,  // [block, kv_head, token], in int8
    const float* __restrict__ v_scales,  // the same
    scalar_t* __restrict__ out,          // [token, head, dim]
    const int* __restrict__ block_tables, int table_stride, float scale,
    const int* __restrict__ query_starts, const int* __restrict__ kv_lens,
    const int2* __restrict__ tiles) {  // (their number, their rows), then (sequence, first row), heaviest first
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  wait_for_earlier_kernels();
  start_next_kernel();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, kv_head = blockIdx.x % NUM_KV_HEADS;
  const int listed = blockIdx.x / NUM_KV_HEADS, seq = tiles[1 + listed].x, first_row = tiles[1 + listed].y;
  if (listed >= tiles[0].x || tiles[0].y != ROWS) return;  // a graph launches enough for any step of its size
  const int queries = query_starts[seq + 1] - query_starts[seq], rows = queries * GROUP;
  const int cached = kv_lens[seq] - queries;  // the position of the sequence's first query
  const int warp_row = first_row + 16 * M * warp;
  const auto sequence_offset = [&] { return (int64_t(query_starts[seq]) * NUM_HEADS + kv_head * GROUP) * HEAD_DIM; };

  // Keys past the tile's last query, or between the sinks and its first query's window, are never loaded.
  const int first_position = cached + first_row / GROUP;
  const int end = cached + (min(first_row + ROWS, rows) - 1) / GROUP + 1;
  const KeyWalk walk(first_position);
  const int* table = block_tables + int64_t(seq) * table_stride;
  const auto block_at = [&](int step) { return step < end ? table[unsigned(walk.key(step)) / BLOCK_SIZE] : 0; };

  // Each warp brings its share of a tile's rows, and widens them if they are codes.
  const auto share_of = [&](scalar_t* tile) { return tile + SHARE * warp * HEAD_DIM; };
  const auto fetch = [&](scalar_t* tile, const kv_t* blocks, int step, int block) {
    step += SHARE * warp;
    kv_t* target = EIGHT_BIT ? codes_in<SHARE>(share_of(tile)) : reinterpret_cast<kv_t*>(share_of(tile));
    const int64_t at = kv_offset(is_missing(block) ? 0 : block, kv_head, walk.key(step));
    copy_slab<SHARE>(target, blocks + at, is_missing(block) ? 0 : end - step);
    commit_copies();
  };
  const auto scale_at = [&](const float* scales, int step, int block) {
    return step < end && !is_missing(block) ? scales[kv_row(block, kv_head, walk.key(step))] : 0.0f;
  };

  scalar_t* own_q = shared.q + 16 * M * warp * HEAD_DIM;
  int block = block_at(walk.start + SHARE * warp);
  q += sequence_offset();
  for_own_units(warp_row, [&](int place, int row, int dim) {
    copy_async(own_q + place, q + row_offset(min(row, rows - 1)) + dim, row < rows);
  });
  fetch(shared.k, k_blocks, walk.start, block);

  Softmax<M> softmax;
  for (int step = walk.start; step < end; step += KEYS) {
    wait_copies<0>();
    if constexpr (EIGHT_BIT) widen_rows<SHARE, false>(share_of(shared.k));
    __syncthreads();  // K is here, and every warp is done with the last V
    fetch(shared.v, v_blocks, step, block);
    float key_scales[KEYS / 32], value_scale = 1;  // in int8: of the tile's keys, and of this warp's values
    if (KV_INT8) {
      value_scale = scale_at(v_scales, step + SHARE * warp + lane % SHARE, block);
#pragma unroll
      for (int i = 0; i < KEYS / 32; ++i) key_scales[i] = scale_at(k_scales, step + 32 * i + lane, block_at(step + 32 * i + lane));
    }
    block = block_at(step + KEYS + SHARE * warp);
    const bool slab_missing = MISSING_BLOCKS && lane < N && is_missing(block_at(step + SLAB * lane));

    float scores[M][2 * N][4] = {};
#pragma unroll
    for (int j = 0; j < SLICES; ++j) {
      unsigned a[M][4];  // reread for each tile: the accumulators need the registers
#pragma unroll
      for (int m = 0; m < M; ++m) {
        ptx::ldmatrix_x4(a[m], Rows::along(own_q, Rows::place(lane % 16, lane / 16), 2 * j) + 16 * m * HEAD_DIM);
      }
      add_scores<M, N>(scores, a, shared.k, j);
    }
    if (KV_INT8) scale_scores(scores, key_scales);

    wait_copies<0>();
    if constexpr (EIGHT_BIT) widen_rows<SHARE, KV_INT8>(share_of(shared.v), value_scale);
    __syncthreads();  // V is here, and every warp is done with K
    if (step + KEYS < end) fetch(shared.k, k_blocks, step + KEYS, block);

    // Only edge tiles need a mask. A missing slab is masked as if it lay past the end.
    const unsigned missing = MISSING_BLOCKS ? __ballot_sync(FULL_WARP, slab_missing) : 0;
    if (step + KEYS - 1 > first_position || step < first_visible(end - 1) || missing) {
#pragma unroll
      for (int i = 0; i < 2 * M * N; ++i) {
        const int row = i / N, n = i % N, key = missing >> n & 1 ? end : walk.key(step + SLAB * n);
        mask_row(scores[row / 2], n, row % 2, key, cached + unsigned(warp_row + 8 * row + lane / 4) / GROUP);
      }
    }
    softmax.weigh<N>(scores, scale * (LOG2_E * Wide::DIVISOR));
    softmax.add_values<N>(scores, shared.v);
  }

  softmax.finish();
  __syncwarp();
  stage_result(own_q, softmax);
  __syncwarp();
  out += sequence_offset();
  for_own_units(warp_row, [&](int place, int row, int dim) {
    if (row < rows) *reinterpret_cast<uint4*>(out + row_offset(row) + dim) = *reinterpret_cast<const uint4*>(own_q + place);
  });
}
