// Sampling with no sort, on a grid of (row, slice). The draw is the argmax of logit / temperature plus Gumbel noise over
// the tokens that survive the filters. A stage needs what every slice found in the one before, so each is a launch:
//
//   0. Apply the penalties, and find the slice's likeliest token.
//   1. Merge those, which finishes a greedy row. For top-k or top-p, add the slice to a histogram of the row.
//   2. Draw. The histogram settles the fate of all tokens but those in the bin where the filter cuts. These candidates
//      go on a list, in which the last thread block to finish finds the exact cut.
//
// Slices meet only in maxima and in sums of integers, so the token does not depend on how many there are.
#include "dependent_launch.cuh"
#include "distribution.cuh"

constexpr int NOT_FINITE = -1;

// What a row's thread blocks share. Nothing in it lasts from one call to the next.
struct Row {
  Mass histogram[BINS];
  Ranked likeliest, its_score;  // which survives every filter, and so is the score to beat
  Ranked best_score;
  int candidates, arrivals;
};
static_assert(sizeof(Row) == 8 * ROW_WORDS, "as the plugin allocates it");

// Where a row's token goes. The next step may be queued already, and will look it up in the history.
struct Output {
  int *out, *appended;

  __device__ __forceinline__ void finish(int token) const {
    if (threadIdx.x == 0) *out = token, *appended = max(token, 0);
  }
};

// The tokens that the histogram leaves in doubt, which are those in a range of bins.
struct Candidates {
  Ranked* list;
  int room, first_bin, last_bin;

  // Calls visit(token, logit) for this thread's share. If they are too many for the list, it looks through the row.
  template <class Visit>
  __device__ __forceinline__ void for_each(int count, const Slice& slice, const Distribution& distribution, Visit visit) const {
    const bool listed = count <= room;
#pragma unroll 1
    for (int i = threadIdx.x; i < (listed ? count : slice.size); i += blockDim.x) {
      const Ranked entry = listed ? __ldcg(list + i) : ranked(slice.logit(i), i);
      const float logit = value_of(entry);
      if (!distribution.possible(logit)) continue;
      if (first_bin <= distribution.bin(logit) && distribution.bin(logit) <= last_bin) visit(token_of(entry), logit);
    }
  }
};

struct Or {
  __device__ __forceinline__ Ranked operator()(Ranked a, Ranked b) const { return a | b; }
};

__device__ __forceinline__ void find_likeliest(const Slice& slice, Ranked* likeliest) {
  Ranked best = 0;
  slice.for_each<4>([&](int token, float logit) { best = max(best, ranked(logit, token)); });
  best = block_reduce(best, Max());
  if (threadIdx.x == 0) *likeliest = best;
}

__device__ __forceinline__ void add_to_histogram(const Slice& slice, const Distribution& distribution, bool counting, Row& row) {
  Mass* bins = empty_histogram();
  slice.for_each([&](int, float logit) {
    if (distribution.possible(logit)) add_to_shared(bins + distribution.bin(logit), distribution.mass(logit, counting));
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) {
    if (bins[bin]) atomicAdd(row.histogram + bin, bins[bin]);
  }
}

// Adds a thread block's best score to the row's. Returns whether all the others have, and their writes can be read.
__device__ __forceinline__ bool arrives_last(Ranked best, Row& row) {
  best = block_reduce(best, Max());
  bool last = false;
  if (threadIdx.x == 0) {
    atomicMax(&row.best_score, best);
    __threadfence();
    last = atomicAdd(&row.arrivals, 1) == gridDim.y - 1;
    __threadfence();
  }
  return __syncthreads_or(last);
}

// The best score once the candidates that survive have had their turn. `boundary` is that of the row's first filter.
__device__ __forceinline__ Ranked draw_from_candidates(
    const Candidates& candidates, int count, const Slice& slice, const Distribution& distribution, Boundary boundary,
    bool counting, Ranked best) {
  const auto for_each = [&](auto visit) { candidates.for_each(count, slice, distribution, visit); };
  Ranked seen = 0;  // the bits that are set in some key, and below them those that are clear in some
  bool may_win = false;
  for_each([&](int token, float logit) {
    seen |= Ranked(to_key(logit)) << 32 | ~to_key(logit);
    may_win |= distribution.may_reach(token, logit, value_of(best));
  });
  if (!__syncthreads_or(may_win)) return best;
  seen = block_reduce(seen, Or());
  const unsigned in_all = ~unsigned(seen), in_some = seen >> 32;

  // Radix selection of the lowest key that a filter keeps. Only the bits in which keys differ need a pass.
  unsigned floor = 0;
  Mass needed = boundary.needed - (candidates.first_bin ? boundary.before : 0);  // or 0 until the total is known
  for (;; counting = false, needed = 0) {
    unsigned cut = in_all;
    for (unsigned open = in_some ^ in_all; open;) {
      const int shift = max(32 - __clz(open) - BIN_BITS, 0);
      Mass* bins = empty_histogram();
      for_each([&](int, float logit) {
        const unsigned key = to_key(logit);
        if (key >= floor && !((key ^ cut) & ~open)) {
          add_to_shared(bins + (~key >> shift) % BINS, distribution.mass(logit, counting));
        }
      });
      __syncthreads();
      const Boundary digit = find_boundary(bins, [&](Mass total) { return needed ? needed : distribution.needed(total, counting); });
      needed = digit.needed - digit.before;
      cut |= unsigned(BINS - 1 - digit.bin) << shift;
      open &= (1u << shift) - 1;
    }
    floor = cut;
    if (!counting || distribution.top_p >= 1) break;  // top-p follows top-k
  }

  for_each([&](int token, float logit) {
    if (to_key(logit) >= floor) best = max(best, distribution.draw(token, logit));
  });
  return block_reduce(best, Max());
}

__device__ __forceinline__ void draw_token(
    const Slice& slice, const Distribution& distribution, bool filtered, bool counting, Row& row, Ranked* list, int room,
    Output output) {
  Candidates candidates = {list, room, BINS, BINS};
  Boundary boundary = {};
  if (filtered) {
    boundary = find_boundary(row.histogram, [&](Mass total) { return distribution.needed(total, counting); });
    // After top-k, top-p may cut in any bin that is left.
    candidates.first_bin = counting && distribution.top_p < 1 ? 0 : boundary.bin;
    candidates.last_bin = boundary.bin;
  }

  Ranked best = row.its_score;
  float to_beat = value_of(best);
  slice.for_each([&](int token, float logit) {
    if (!distribution.possible(logit)) return;
    const int bin = distribution.bin(logit);
    if (bin < candidates.first_bin) {
      if (distribution.may_reach(token, logit, to_beat)) to_beat = value_of(best = max(best, distribution.draw(token, logit)));
    } else if (bin <= candidates.last_bin) {
      const int at = atomicAdd(&row.candidates, 1);
      if (at < room) list[at] = ranked(logit, token);
    }
  });
  if (!arrives_last(best, row)) return;

  best = __ldcg(&row.best_score);
  if (filtered) best = draw_from_candidates(candidates, __ldcg(&row.candidates), slice, distribution, boundary, counting, best);
  output.finish(token_of(best));
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) sample_tokens(
    const scalar_t* logits,        // [row, size]
    const Settings* all_settings,  // [row]
    const int* lengths,            // [row]
    int* history,                  // [seat, history_stride]
    int* out,                      // [row]
    const Bias* biases,            // [seat, bias_stride]
    float* penalised,              // [row, size]
    Ranked* likeliest,             // [row, slice]
    Row* rows,                     // [row]
    Ranked* candidates,            // [row, room]
    int size, int history_stride, int bias_stride, int room, int slice_size, int stage) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int64_t index = blockIdx.x;
  const int length = lengths[index], begin = blockIdx.y * slice_size;
  const Settings settings = all_settings[index];
  if (length == 0) return;
  const bool leads = blockIdx.y == 0, filtered = is_filtered(settings, size), counting = has_top_k(settings, size);
  const Slice slice = {
      logits + index * size, settings.penalised() ? penalised + index * size : nullptr, size, begin, min(begin + slice_size, size)};
  history += int64_t(settings.seat) * history_stride;
  likeliest += index * gridDim.y;
  const Output output = {out + index, history + length};
  Row& row = rows[index];

  if (stage == 0) {  // the only one to read the history, so rows that share a seat do not race
    if (slice.penalised) slice.penalise(settings, history, length, biases + int64_t(settings.seat) * bias_stride);
    if (filtered && leads) {
      for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) row.histogram[bin] = 0;
    }
    find_likeliest(slice, likeliest + blockIdx.y);
  } else if (stage == 1) {
    if (!filtered && !leads) return;
    Ranked best = 0;
    for (int other = threadIdx.x; other < gridDim.y; other += blockDim.x) best = max(best, likeliest[other]);
    best = block_reduce(best, Max());
    const bool finite = fabsf(value_of(best)) < INFINITY;
    if (leads && threadIdx.x == 0) row.likeliest = best;
    if (!finite || is_greedy(settings)) {
      if (leads) output.finish(finite ? token_of(best) : NOT_FINITE);
      return;
    }
    const Distribution distribution(settings, value_of(best), length);
    if (leads && threadIdx.x == 0) {
      row.its_score = distribution.draw(token_of(best), value_of(best));
      row.best_score = row.candidates = row.arrivals = 0;
    }
    if (filtered) add_to_histogram(slice, distribution, counting, row);
  } else if (!is_greedy(settings) && fabsf(value_of(row.likeliest)) < INFINITY) {
    const Distribution distribution(settings, value_of(row.likeliest), length);
    draw_token(slice, distribution, filtered, counting, row, candidates + index * room, room, output);
  }
}
