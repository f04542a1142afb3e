// Tiled prefill on tensor cores. Its one idea: keep a tile of queries and its softmax on the chip
// while tiles of KEYS keys stream past, so that the matrix of scores is never stored.
//
// It always reads the cache, so fresh prompts, chunks and prefix hits are one path. Row r of a
// sequence is token r / GROUP, head r % GROUP: the heads that share a KV head share its loads.
#include "flash_tiles.cuh"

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
    visit(swizzle(row, unit), warp_row + row, 8 * unit);
  }
}

// Leaves the warp's finished rows where its queries were, so that they can be stored 16 bytes at a time.
__device__ __forceinline__ void stage_result(scalar_t* tile, const Softmax<M>& softmax) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < 2 * M; ++row) {
    const int m = row / 2, half = row % 2;
    const float inverse = __fdividef(1.0f, softmax.total[m][half]);
#pragma unroll
    for (int unit = 0; unit < UNITS; ++unit) {
      const float* pair = softmax.result[m][unit] + 2 * half;
      *reinterpret_cast<unsigned*>(tile + swizzle(8 * row + lane / 4, unit) + 2 * (lane % 4)) =
          pack_pair<scalar_t>(pair[0] * inverse, pair[1] * inverse);
    }
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) flash_prefill(
    const scalar_t* __restrict__ q,         // [token, head, dim]
    const scalar_t* __restrict__ k_blocks,  // [block, kv_head, token, dim]
    const scalar_t* __restrict__ v_blocks,  // the same
    scalar_t* __restrict__ out,             // [token, head, dim]
    const int* __restrict__ block_tables, int table_stride, float scale,
    const int* __restrict__ query_starts, const int* __restrict__ kv_lens,
    const int2* __restrict__ tiles) {  // (sequence, first row), heaviest first
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, kv_head = blockIdx.x % NUM_KV_HEADS;
  const int seq = tiles[blockIdx.x / NUM_KV_HEADS].x, first_row = tiles[blockIdx.x / NUM_KV_HEADS].y;
  const int queries = query_starts[seq + 1] - query_starts[seq], rows = queries * GROUP;
  const int cached = kv_lens[seq] - queries;  // the position of the sequence's first query
  const int warp_row = first_row + 16 * M * warp;
  const auto sequence_offset = [&] { return (int64_t(query_starts[seq]) * NUM_HEADS + kv_head * GROUP) * HEAD_DIM; };

  // Keys past the tile's last query, or before its first query's window, are never loaded.
  const int first_position = cached + first_row / GROUP;
  const int end = cached + (min(first_row + ROWS, rows) - 1) / GROUP + 1;
  const int start = first_visible(first_position) / SLAB * SLAB;
  const int* table = block_tables + int64_t(seq) * table_stride;
  const auto block_of = [&](int key) { return key + SHARE * warp < end ? table[unsigned(key + SHARE * warp) / BLOCK_SIZE] : 0; };
  const auto fetch = [&](scalar_t* tile, const scalar_t* blocks, int key, int block) {
    key += SHARE * warp;
    copy_slab<SHARE>(tile + SHARE * warp * HEAD_DIM, blocks + kv_offset(block, kv_head, key), end - key);
    commit_copies();
  };

  scalar_t* own_q = shared.q + 16 * M * warp * HEAD_DIM;
  int block = block_of(start);
  q += sequence_offset();
  for_own_units(warp_row, [&](int place, int row, int dim) {
    copy_async(own_q + place, q + row_offset(min(row, rows - 1)) + dim, row < rows);
  });
  fetch(shared.k, k_blocks, start, block);

  Softmax<M> softmax;
  for (int key = start; key < end; key += KEYS) {
    wait_copies<0>();
    __syncthreads();  // K is here, and every warp is done with the last V
    fetch(shared.v, v_blocks, key, block);
    block = block_of(key + KEYS);

    float scores[M][2 * N][4] = {};
#pragma unroll
    for (int j = 0; j < SLICES; ++j) {
      unsigned a[M][4];  // reread for each tile: the accumulators need the registers
#pragma unroll
      for (int m = 0; m < M; ++m) ptx::ldmatrix_x4(a[m], slice(own_q, swizzle(lane % 16, lane / 16), j) + 16 * m * HEAD_DIM);
      add_scores<M, N>(scores, a, shared.k, j);
    }

    wait_copies<0>();
    __syncthreads();  // V is here, and every warp is done with K
    if (key + KEYS < end) fetch(shared.k, k_blocks, key + KEYS, block);

    if (key + KEYS - 1 > first_position || key < first_visible(end - 1)) {  // only edge tiles need a mask
#pragma unroll
      for (int row = 0; row < 2 * M; ++row) {
        mask_row<N>(scores[row / 2], row % 2, key, cached + unsigned(warp_row + 8 * row + lane / 4) / GROUP);
      }
    }
    softmax.weigh<N>(scores, scale * LOG2_E);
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
