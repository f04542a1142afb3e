// Merges attention over chunks of a sequence: first a thread block's warps, then the thread blocks.
// The last thread block to arrive does the second merge, which saves a launch, and it goes in the
// order of the chunks, so the result does not depend on who that was. KvSplits plans the items.
//
// Needs HEADS, the query heads that one thread block serves, and ITEM_QUERIES if KvSplits was given more
// `queries` than 1. Row r of an item is its query r / HEADS and its head r % HEADS. Scores are in units of log2.
#pragma once

#include "paged.cuh"
#include "ptx.cuh"

#ifndef ITEM_QUERIES
#define ITEM_QUERIES 1
#endif

constexpr int HEAD_TILES = NUM_HEADS / HEADS;
constexpr int ITEM_ROWS = ITEM_QUERIES * HEADS;

struct alignas(16) Item {
  int seq, token, kv_len;     // its first query's row of the step, and the keys up to its last query
  int splits, first_partial;  // of all the items with these queries
  int start, end;             // this item's keys; with sinks, its steps of a KeyWalk
  int partial;
  int queries = 1;
};

struct Partials {
  float* results;   // [partial, query, head, dim]
  float* log_sums;  // [partial, query, head]
  int* arrivals;    // [partial, head tile]; zero between launches
  float* log_totals = nullptr;  // [token, head], for a BlockScorer
};

// A warp's softmax so far, in shared memory. The padding keeps a fragment's rows in different banks.
struct WarpState {
  float result[ITEM_ROWS][HEAD_DIM + 8];
  float largest[ITEM_ROWS], total[ITEM_ROWS];
};

// A plan is this header, then the first span of each range, and from word `spans_at` on the spans.
struct alignas(16) KeyRanges {
  int count, units, spans_at;  // `units` is the length of a range
};

// The keys that some queries of one sequence see, and their place on the line that the ranges cut.
struct alignas(16) KeySpan {
  int seq, token, queries, kv_len;
  int first_key, unit;  // `unit` is in keys
  int units, end;

  __device__ __forceinline__ Item item_in(int range, int range_units) const {
    const unsigned begin = end - units, first = begin / range_units, last = unsigned(end - 1) / range_units;
    const int first_partial = range_units > 1 ? 2 * first : first;  // two items of a shared range may need one
    const int from = range * range_units - int(begin), to = from + range_units;
    const int start = min(first_key + max(from, 0) * unit, kv_len), stop = min(first_key + to * unit, kv_len);
    return {seq, token, kv_len, int(last - first + 1), first_partial, start, stop, first_partial + range - int(first), queries};
  }
};

// The items of this thread block's ranges, in turn: `for (ItemWalk walk; walk.next(plan, item);)`.
struct ItemWalk {
  int range = blockIdx.x / HEAD_TILES, index = -1;  // of the next span; -1 at the start of a range

  __device__ __forceinline__ bool next(const int* plan, Item& item) {
    const KeyRanges ranges = *reinterpret_cast<const KeyRanges*>(plan);
    if (range >= ranges.count) return false;
    if (index < 0) index = plan[sizeof(KeyRanges) / 4 + range];
    const KeySpan span = reinterpret_cast<const KeySpan*>(plan + ranges.spans_at)[index++];
    item = span.item_in(range, ranges.units);
    if (span.end >= (range + 1) * ranges.units) range += gridDim.x / HEAD_TILES, index = -1;
    return true;
  }
};

// Without `equal_ranges`, each range is one item.
__device__ __forceinline__ int item_count(const int* plan) { return plan[0]; }
__device__ __forceinline__ Item item_at(const int* plan, int index) {
  Item item;
  ItemWalk{index}.next(plan, item);
  return item;
}

__device__ __forceinline__ int queries_of(const Item& item) { return ITEM_QUERIES > 1 ? item.queries : 1; }

// Where an item's row is in [query, head], counted from its first query.
__device__ __forceinline__ int head_of_row(int head_tile, int row) {
  return head_tile * HEADS + (ITEM_QUERIES > 1 ? row / HEADS * NUM_HEADS + row % HEADS : row);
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

  for (int i = threadIdx.x; i < queries_of(item) * HEADS * HEAD_DIM; i += blockDim.x) {
    const int head = head_of_row(head_tile, i / HEAD_DIM);
    const int64_t first = int64_t(item.first_partial) * ITEM_QUERIES * NUM_HEADS + head;
    float largest = -INFINITY, total = 0, result = 0;
#pragma unroll 8
    for (int split = 0; split < item.splits; ++split) {
      // __ldcg reads from L2, where the other multiprocessors' stores are.
      const int64_t row = first + split * ITEM_QUERIES * NUM_HEADS;
      const float log_sum = __ldcg(partials.log_sums + row);
      const float value = __ldcg(partials.results + row * HEAD_DIM + i % HEAD_DIM);
      const float raised = fmaxf(largest, log_sum);
      const float fade = ptx::exp2(largest - shift_for(raised)), weight = ptx::exp2(log_sum - shift_for(raised));
      largest = raised;
      total = total * fade + weight;
      result = result * fade + weight * value;
    }
    out[head * HEAD_DIM + i % HEAD_DIM] = from_float<scalar_t>(total == 0 ? 0.0f : result / total);
    if (i % HEAD_DIM == 0) leave_log_total(item, head, partials, largest, total);
  }
}

// Every thread calls this once the warps' states, `stride` bytes apart, are written.
template <int WARPS>
__device__ __forceinline__ void finish_item(
    const Item& item, int head_tile, const char* states, int stride, Partials partials, scalar_t* out) {
  __syncthreads();
  out += int64_t(item.token) * NUM_HEADS * HEAD_DIM;
  const auto state = [&](int warp) -> const WarpState& {
    return *reinterpret_cast<const WarpState*>(states + warp * stride);
  };
  constexpr int WHOLE_WARPS = (HEAD_DIM + 31) / 32 * 32;  // a warp that spanned two heads would have bank conflicts
  for (int i = threadIdx.x; i < queries_of(item) * HEADS * WHOLE_WARPS; i += blockDim.x) {
    const int row = i / WHOLE_WARPS, head = head_of_row(head_tile, row), dim = min(i % WHOLE_WARPS, HEAD_DIM - 1);
    float largest = -INFINITY, total = 0, result = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) largest = fmaxf(largest, state(warp).largest[row]);
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      const float weight = ptx::exp2(state(warp).largest[row] - shift_for(largest));
      total += weight * state(warp).total[row];
      result += weight * state(warp).result[row][dim];
    }
    result = total == 0 ? 0.0f : result / total;
    if (i % WHOLE_WARPS >= HEAD_DIM) continue;
    if (item.splits == 1) {
      out[head * HEAD_DIM + dim] = from_float<scalar_t>(result);
      if (dim == 0) leave_log_total(item, head, partials, largest, total);
    } else {
      const int64_t at = int64_t(item.partial) * ITEM_QUERIES * NUM_HEADS + head;
      partials.results[at * HEAD_DIM + dim] = result;
      if (dim == 0) partials.log_sums[at] = largest + log2f(total);
    }
  }
  if (item.splits > 1) merge_chunks(item, head_tile, partials, out);
  __syncthreads();  // the next item reuses the shared memory
}
