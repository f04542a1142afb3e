// Sampling with no sort, a thread block per row. Cut-offs come from radix histograms, and the draw is
// the argmax of logit / temperature plus Gumbel noise over the tokens that survive them.
#include "ranking.cuh"
#include "reduce.cuh"

struct Settings {  // SETTINGS in ops/small/sampler.py
  unsigned long long stream;
  int seat, prompt_len, top_k;
  float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
  int num_biases;
};

struct Bias {  // BIAS in the same file
  int token;
  float bias;
  int banned_below;
};

using Mass = unsigned long long;  // fixed point, so that the order of atomic additions cannot matter

// The noise lies between -2.82 and 22.88, so a token this far below the best can never be drawn.
constexpr float HOPELESS = -26.0f;
constexpr int NOT_FINITE = -1;

__device__ __forceinline__ float gumbel_noise(unsigned long long stream, int position, int token) {
  unsigned long long x = stream + ((unsigned long long)position << 32 | token) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  const float uniform = fminf((float(unsigned((x ^ x >> 31) >> 32)) + 0.5f) * 0x1p-32f, 1.0f - 0x1p-24f);
  return -logf(-log1pf(-uniform));  // log1p keeps the large draws, which decide rare tokens, precise
}

// Writes the biased and penalised logits to `row`. It first holds a word for each token: two flags, and
// below them the token's count in the output.
__device__ __forceinline__ void penalise(
    const scalar_t* logits, float* row, int size, const Settings& settings, const int* history, int length,
    const Bias* biases) {
  constexpr unsigned IN_PROMPT = 1u << 31, BIASED = 1u << 30;
  unsigned* counts = reinterpret_cast<unsigned*>(row);
  for (int token = threadIdx.x; token < size; token += blockDim.x) counts[token] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < length; i += blockDim.x) {
    i < settings.prompt_len ? atomicOr(counts + history[i], IN_PROMPT) : atomicAdd(counts + history[i], 1u);
  }
  for (int i = threadIdx.x; i < settings.num_biases; i += blockDim.x) atomicOr(counts + biases[i].token, BIASED);
  __syncthreads();
  const auto store = [&](int token, float logit, unsigned seen) {
    const unsigned times = seen & ~IN_PROMPT;
    if (seen) logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
    if (times) logit -= times * settings.frequency_penalty + settings.presence_penalty;
    counts[token] = __float_as_uint(logit);
  };
  for (int token = threadIdx.x; token < size; token += blockDim.x) {
    const unsigned seen = __ldcg(counts + token);
    if (!(seen & BIASED)) store(token, to_float(logits[token]), seen);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < settings.num_biases; i += blockDim.x) {  // the bias comes before the penalties
    const Bias entry = biases[i];
    const float added = length < entry.banned_below ? -INFINITY : entry.bias;
    store(entry.token, to_float(logits[entry.token]) + added, __ldcg(counts + entry.token) & ~BIASED);
  }
  __syncthreads();
}

// Lanes read bins 8 apart, so a gap after every 8 puts them in different banks.
__device__ __forceinline__ constexpr int spread(int bin) { return bin + bin / 8; }

// The largest key such that the tokens at or above it have the mass needed(total), or 0 if all of
// them together have less. Each pass fixes eight more of its bits.
template <int WIDTH, class T, class MassOf, class Needed>
__device__ __forceinline__ unsigned find_cut(const T* row, int size, MassOf mass_of, Needed needed_of) {
  __shared__ unsigned low[spread(256)], high[spread(256)];  // only 32-bit additions are native in shared memory
  __shared__ Mass left;
  __shared__ int digit;
  unsigned cut = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int i = threadIdx.x; i < spread(256); i += blockDim.x) low[i] = high[i] = 0;
    __syncthreads();
    // Neighbours mostly fall in one bin, so a thread adds up a run of them before it takes its turn.
    int bin = 0;
    Mass run = 0;
    const auto flush = [&] {
      if (run == 0) return;
      const unsigned part = unsigned(run), carry = atomicAdd(low + spread(bin), part) > ~part;
      if (unsigned(run >> 32) + carry) atomicAdd(high + spread(bin), unsigned(run >> 32) + carry);
      run = 0;
    };
    for_logits<WIDTH>(row, size, [&](int, float logit) {
      const unsigned key = to_key(logit);
      if ((key ^ cut) >> shift > 255) return;
      if (int(key >> shift & 255) != bin) flush();
      bin = key >> shift & 255;
      run += mass_of(logit);
    });
    flush();
    __syncthreads();

    if (threadIdx.x < 32) {  // lane l looks at the bins from 255 - 8 * l down
      const int top = 255 - 8 * threadIdx.x;
      const auto mass_in = [&](int b) { return Mass(high[spread(b)]) << 32 | low[spread(b)]; };
      Mass own = 0;
      for (int i = 0; i < 8; ++i) own += mass_in(top - i);
      Mass upto = own;
      for (int distance = 1; distance < 32; distance *= 2) {
        const Mass earlier = __shfl_up_sync(FULL_WARP, upto, distance);
        if (threadIdx.x >= distance) upto += earlier;
      }
      const Mass total = __shfl_sync(FULL_WARP, upto, 31), needed = shift == 24 ? needed_of(total) : left;
      __syncwarp();
      if (total < needed && threadIdx.x == 0) digit = -1;
      if (upto - own < needed && needed <= upto) {
        Mass rest = needed - (upto - own);
        int b = top;
        for (; mass_in(b) < rest; --b) rest -= mass_in(b);
        digit = b, left = rest;
      }
    }
    __syncthreads();
    if (digit < 0) return 0;
    cut |= unsigned(digit) << shift;
  }
  return cut;
}

template <int WIDTH, class T>
__device__ __forceinline__ int choose(const T* row, int size, const Settings& settings, int position) {
  Ranked best = 0;
  for_logits<WIDTH>(row, size, [&](int token, float logit) { best = max(best, ranked(logit, token)); });
  best = block_reduce(best, Max());
  const float largest = value_of(best);
  if (!(fabsf(largest) < INFINITY)) return NOT_FINITE;
  if (settings.temperature == 0) return token_of(best);

  const float inverse = 1.0f / settings.temperature, lowest = fmaxf(HOPELESS, logf(settings.min_p));
  unsigned cut = 0;
  const auto scaled = [&](float logit) { return (logit - largest) * inverse; };
  const auto survives = [&](float logit) { return logit == largest || (scaled(logit) >= lowest && to_key(logit) >= cut); };
  if (0 < settings.top_k && settings.top_k < size) {
    cut = find_cut<WIDTH>(row, size, [&](float logit) { return Mass(survives(logit)); }, [&](Mass) { return Mass(settings.top_k); });
  }
  if (settings.top_p < 1) {
    cut = find_cut<WIDTH>(
        row, size, [&](float logit) { return survives(logit) ? Mass(expf(scaled(logit)) * 0x1p40f) : 0; },
        [&](Mass total) { return max(Mass(double(total) * settings.top_p), 1ull); });
  }

  best = 0;
  for_logits<WIDTH>(row, size, [&](int token, float logit) {
    if (survives(logit)) best = max(best, ranked(scaled(logit) + gumbel_noise(settings.stream, position, token), token));
  });
  return token_of(block_reduce(best, Max()));
}

extern "C" __global__ void __launch_bounds__(1024) sample_tokens(
    const scalar_t* logits,        // [row, size]
    const Settings* all_settings,  // [row]
    const int* lengths,            // [row]
    int* history,                  // [seat, history_stride]
    int* out,                      // [row]
    float* workspace,              // [row, size]
    const Bias* biases,            // [seat, bias_stride]
    int size, int history_stride, int bias_stride) {
  const int length = lengths[blockIdx.x];
  if (length == 0) return;
  const Settings settings = all_settings[blockIdx.x];
  logits += int64_t(blockIdx.x) * size;
  workspace += int64_t(blockIdx.x) * size;
  history += int64_t(settings.seat) * history_stride;

  int token;
  if (settings.repetition_penalty != 1 || settings.presence_penalty != 0 || settings.frequency_penalty != 0 ||
      settings.num_biases) {
    penalise(logits, workspace, size, settings, history, length, biases + int64_t(settings.seat) * bias_stride);
    token = choose<(VECTOR < 4 ? VECTOR : 4)>(workspace, size, settings, length);
  } else {
    token = choose<VECTOR>(logits, size, settings, length);
  }
  if (threadIdx.x == 0) {
    out[blockIdx.x] = token;
    history[length] = max(token, 0);  // the next step may be queued already, and will look this up
  }
}
