// Merges attention over chunks of a sequence: first a thread block's warps, then the thread blocks.
// The last thread block to arrive does the second merge, which saves a launch, and it goes in the
// order of the chunks, so the result does not depend on who that was. KvSplits plans the items.
//
// Needs HEADS, the query heads that one thread block serves. Scores are in units of log2.
#pragma once

#include "paged.cuh"
#include "ptx.cuh"

constexpr int HEAD_TILES = NUM_HEADS / HEADS;

struct alignas(16) Item {
  int seq, token, kv_len;
  int splits, first_partial;  // of the whole sequence
  int start, end;             // this item's keys; with sinks, its steps of a KeyWalk
  int partial;
};

struct Partials {
  float* results;   // [partial, head, dim]
  float* log_sums;  // [partial, head]
  int* arrivals;    // [partial, head tile]; zero between launches
  float* log_totals = nullptr;  // [token, head], for a BlockScorer
};

// A warp's softmax so far, in shared memory. The padding keeps a fragment's rows in different banks.
struct WarpState {
  float result[HEADS][HEAD_DIM + 8];
  float largest[HEADS], total[HEADS];
};

__device__ __forceinline__ int item_count(const int* plan) { return plan[0]; }
__device__ __forceinline__ Item item_at(const int* plan, int index) {
  return reinterpret_cast<const Item*>(plan)[1 + index];
}

__device__ __forceinline__ void leave_log_total(const Item& item, int head, Partials partials, float largest, float total) {
  if (partials.log_totals) partials.log_totals[int64_t(item.token) * NUM_HEADS + head] = largest + log2f(total);
}

__device__ __forceinline__ void merge_chunks(const Item& item, int head_tile, Partials partials, scalar_t* out) {
  __threadfence();
  __syncthreads();
  int* arrivals = partials.arrivals + item.first_partial * HEAD_TILES + head_tile;
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(arrivals, 1) == item.splits - 1)) return;
  __threadfence();
  if (threadIdx.x == 0) *arrivals = 0;

  for (int i = threadIdx.x; i < HEADS * HEAD_DIM; i += blockDim.x) {
    const int64_t first = int64_t(item.first_partial) * NUM_HEADS + head_tile * HEADS + i / HEAD_DIM;
    float largest = -INFINITY, total = 0, result = 0;
#pragma unroll 8
    for (int split = 0; split < item.splits; ++split) {
      // __ldcg reads from L2, where the other multiprocessors' stores are.
      const int64_t row = first + split * NUM_HEADS;
      const float log_sum = __ldcg(partials.log_sums + row);
      const float value = __ldcg(partials.results + row * HEAD_DIM + i % HEAD_DIM);
      const float raised = fmaxf(largest, log_sum);
      const float fade = ptx::exp2(largest - shift_for(raised)), weight = ptx::exp2(log_sum - shift_for(raised));
      largest = raised;
      total = total * fade + weight;
      result = result * fade + weight * value;
    }
    out[i] = from_float<scalar_t>(total == 0 ? 0.0f : result / total);
    if (i % HEAD_DIM == 0) leave_log_total(item, head_tile * HEADS + i / HEAD_DIM, partials, largest, total);
  }
}

// Every thread calls this once the warps' states, `stride` bytes apart, are written.
template <int WARPS>
__device__ __forceinline__ void finish_item(
    const Item& item, int head_tile, const char* states, int stride, Partials partials, scalar_t* out) {
  __syncthreads();
  out += (int64_t(item.token) * NUM_HEADS + head_tile * HEADS) * HEAD_DIM;
  const auto state = [&](int warp) -> const WarpState& {
    return *reinterpret_cast<const WarpState*>(states + warp * stride);
  };
  constexpr int WHOLE_WARPS = (HEAD_DIM + 31) / 32 * 32;  // a warp that spanned two heads would have bank conflicts
  for (int i = threadIdx.x; i < HEADS * WHOLE_WARPS; i += blockDim.x) {
    const int head = i / WHOLE_WARPS, dim = min(i % WHOLE_WARPS, HEAD_DIM - 1);
    float largest = -INFINITY, total = 0, result = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) largest = fmaxf(largest, state(warp).largest[head]);
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      const float weight = ptx::exp2(state(warp).largest[head] - shift_for(largest));
      total += weight * state(warp).total[head];
      result += weight * state(warp).result[head][dim];
    }
    result = total == 0 ? 0.0f : result / total;
    if (i % WHOLE_WARPS >= HEAD_DIM) continue;
    if (item.splits == 1) {
      out[head * HEAD_DIM + dim] = from_float<scalar_t>(result);
      if (dim == 0) leave_log_total(item, head_tile * HEADS + head, partials, largest, total);
    } else {
      const int64_t row = int64_t(item.partial) * NUM_HEADS + head_tile * HEADS + head;
      partials.results[row * HEAD_DIM + dim] = result;
      if (dim == 0) partials.log_sums[row] = largest + log2f(total);
    }
  }
  if (item.splits > 1) merge_chunks(item, head_tile, partials, out);
  __syncthreads();  // the next item reuses the shared memory
}
