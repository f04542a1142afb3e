// Quest: sparse decode attention. Its one idea: the least and the greatest value of each dim, over a
// block's keys, bound any query's score in that block. So only the blocks with the best bounds are read.
//
// Each KV head chooses for the query heads that share it. The order of keys does not matter to attention,
// so the chosen blocks are listed in a shorter block table, and attended as `split_kv` would.
#include "dependent_launch.cuh"
#include "ranking.cuh"
#include "split_kv.cuh"

// Where a block's bounds start in [block, kv_head, least and greatest, dim].
__device__ __forceinline__ int64_t bounds_offset(int block, int kv_head) {
  return (int64_t(block) * NUM_KV_HEADS + kv_head) * 2 * HEAD_DIM;
}

__device__ __forceinline__ int blocks_for(int tokens) { return (tokens + BLOCK_SIZE - 1) / BLOCK_SIZE; }

// A thread block per token. The step's last token in each block works out the bounds afresh from the
// block's rows, so whatever an earlier owner or a rejected draft left there does not count.
extern "C" __global__ void quest_update(
    const scalar_t* __restrict__ k_blocks, scalar_t* __restrict__ bounds, const int* __restrict__ slots,
    const int* __restrict__ token_seqs, const int* __restrict__ query_starts) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int token = blockIdx.x, slot = slots[token];
  if (slot < 0) return;
  const int block = slot / BLOCK_SIZE, rows = slot % BLOCK_SIZE + 1;
  if (rows < BLOCK_SIZE && token + 1 < query_starts[token_seqs[token] + 1]) return;

  for (int i = threadIdx.x; i < NUM_KV_HEADS * HEAD_DIM; i += blockDim.x) {
    const int kv_head = i / HEAD_DIM, dim = i % HEAD_DIM;
    float least = INFINITY, greatest = -INFINITY;
    for (int row = 0; row < rows; ++row) {
      const float key = to_float(k_blocks[kv_offset(block, kv_head, row) + dim]);
      least = fminf(least, key), greatest = fmaxf(greatest, key);
    }
    bounds[bounds_offset(block, kv_head) + dim] = from_float<scalar_t>(least);
    bounds[bounds_offset(block, kv_head) + HEAD_DIM + dim] = from_float<scalar_t>(greatest);
  }
}

// The grid is (sequence, KV head, slice), with a thread per block. A head's bound takes the least key where
// its query is negative, and the greatest elsewhere. The sum over a group's heads is thus one dot product.
extern "C" __global__ void quest_rank(
    const scalar_t* __restrict__ q, const scalar_t* __restrict__ bounds, const int* __restrict__ kv_lens,
    const int* __restrict__ read_lens, const int* __restrict__ block_tables, int table_stride,
    int* __restrict__ ranks) {  // [seq, kv_head, table_stride]: the bounds, as ordered integers
  __shared__ float parts[2 * HEAD_DIM];  // the queries' negative parts, then their positive ones
  wait_for_earlier_kernels();
  start_next_kernel();
  const int seq = blockIdx.x, kv_head = blockIdx.y, blocks = blocks_for(kv_lens[seq]);
  if (read_lens[seq] == kv_lens[seq] || blockIdx.z * blockDim.x >= blocks) return;
  for (int dim = threadIdx.x; dim < HEAD_DIM; dim += blockDim.x) {
    float negative = 0, positive = 0;
    for (int head = kv_head * GROUP; head < (kv_head + 1) * GROUP; ++head) {
      const float query = to_float(q[(int64_t(seq) * NUM_HEADS + head) * HEAD_DIM + dim]);
      negative += fminf(query, 0.0f), positive += fmaxf(query, 0.0f);
    }
    parts[dim] = negative, parts[HEAD_DIM + dim] = positive;
  }
  __syncthreads();

  for (int index = blockIdx.z * blockDim.x + threadIdx.x; index < blocks; index += gridDim.z * blockDim.x) {
    const scalar_t* own = bounds + bounds_offset(block_tables[int64_t(seq) * table_stride + index], kv_head);
    float bound = 0;
#pragma unroll 4
    for (int d = 0; d < 2 * HEAD_DIM; d += VECTOR) {
      float values[VECTOR];
      load_floats(values, own + d);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) bound += parts[d + i] * values[i];
    }
    // The first block is the attention sink, and the last holds the query's own key: both are always read.
    const unsigned rank = index == 0 || index == blocks - 1 ? ~0u : min(to_key(bound), ~0u - 1);
    ranks[(int64_t(seq) * NUM_KV_HEADS + kv_head) * table_stride + index] = rank;
  }
}

// A warp per (sequence, KV head) replaces the ranks by the ids of the best blocks, in their order.
extern "C" __global__ void quest_choose(
    const int* __restrict__ kv_lens, const int* __restrict__ read_lens, const int* __restrict__ block_tables,
    int table_stride, int* ranks) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int seq = blockIdx.x, lane = threadIdx.x, blocks = blocks_for(kv_lens[seq]), wanted = blocks_for(read_lens[seq]);
  const int* table = block_tables + int64_t(seq) * table_stride;
  ranks += (int64_t(seq) * NUM_KV_HEADS + blockIdx.y) * table_stride;
  if (wanted == blocks) {
    for (int index = lane; index < blocks; index += 32) ranks[index] = table[index];
    return;
  }
  const auto count_from = [&](unsigned least) {
    int count = 0;
    for (int index = lane; index < blocks; index += 32) count += unsigned(ranks[index]) >= least;
    return warp_reduce(count, Sum());
  };

  // No sort: the rank of the last block to be chosen is found bit by bit. Earlier blocks win ties.
  unsigned cut = 0;
  for (unsigned bit = 1u << 31; bit; bit >>= 1) {
    if (count_from(cut | bit) >= wanted) cut |= bit;
  }
  int ties_left = wanted - (cut == ~0u ? 0 : count_from(cut + 1)), listed = 0;
  const unsigned earlier = (1u << lane) - 1;
  for (int first = 0; first < blocks; first += 32) {
    const int index = first + lane;
    const unsigned rank = index < blocks ? ranks[index] : 0;
    const unsigned ties = __ballot_sync(FULL_WARP, index < blocks && rank == cut);
    const bool chosen = rank > cut || (ties >> lane & 1 && __popc(ties & earlier) < ties_left);
    const unsigned all_chosen = __ballot_sync(FULL_WARP, chosen);
    __syncwarp();  // the list may overwrite these ranks, though never later ones
    if (chosen) ranks[listed + __popc(all_chosen & earlier)] = table[index];
    listed += __popc(all_chosen), ties_left -= __popc(ties);
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) quest_attend(
    const scalar_t* __restrict__ q, const scalar_t* __restrict__ k_blocks, const scalar_t* __restrict__ v_blocks,
    scalar_t* __restrict__ out,
    const int* __restrict__ chosen,  // [seq, kv_head, table_stride]
    int table_stride, float scale, const int* __restrict__ plan, float* partials, float* log_sums, int* arrivals) {
  __shared__ Shared shared;
  wait_for_earlier_kernels();
  start_next_kernel();
  const int head_tile = blockIdx.x % HEAD_TILES, kv_head = head_tile * HEADS / GROUP;
  for (int index = blockIdx.x / HEAD_TILES; index < item_count(plan); index += gridDim.x / HEAD_TILES) {
    const Item item = item_at(plan, index);
    const int* table = chosen + (int64_t(item.seq) * NUM_KV_HEADS + kv_head) * table_stride;
    serve_item(item, head_tile, q, {k_blocks, v_blocks, nullptr, nullptr}, table, scale, shared, {partials, log_sums, arrivals}, out);
  }
}
