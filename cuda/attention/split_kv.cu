// Paged attention on CUDA cores, for any dtype and head size. Its one idea: cut a sequence's keys
// into chunks for separate thread blocks, and read each key once for all the heads that share it.
#include "dependent_launch.cuh"
#include "split_kv.cuh"

static_assert(sizeof(Shared) <= SHARED_BYTES, "the plugin's count of shared memory is out of date");

// With no plan, each query is one item: a prompt has enough of them already.
extern "C" __global__ void __launch_bounds__(32 * WARPS, 4) attention_split_kv(
    const scalar_t* __restrict__ q,      // [token, head, dim]
    const kv_t* __restrict__ k_blocks,   // [block, kv_head, token, dim]
    const kv_t* __restrict__ v_blocks,   // the same
    const float* __restrict__ k_scales,  // [block, kv_head, token], in int8
    const float* __restrict__ v_scales,  // the same
    scalar_t* __restrict__ out,          // [token, head, dim]
    const int* __restrict__ token_seqs, const int* __restrict__ positions,
    const int* __restrict__ block_tables, int table_stride, float scale,
    const int* __restrict__ plan, float* partials, float* log_sums, int* arrivals, float* log_totals) {
  extern __shared__ __align__(16) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Cache cache{k_blocks, v_blocks, k_scales, v_scales};
  const Partials workspace{partials, log_sums, arrivals, BLOCK_SCORES ? log_totals : nullptr};
  const int head_tile = blockIdx.x % HEAD_TILES, token = blockIdx.x / HEAD_TILES;
  wait_for_earlier_kernels();
  start_next_kernel();

  Item item;
  if (!plan) item = {token_seqs[token], token, positions[token] + 1, 1, 0, 0, positions[token] + 1, 0};
  for (ItemWalk items; !plan || items.next(plan, item);) {
    serve_item(item, head_tile, q, cache, block_tables + int64_t(item.seq) * table_stride, scale, shared, workspace, out);
    if (!plan) break;
  }
}
