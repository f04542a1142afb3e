// A thread block's share of a row of logits, and the penalties on it.
#pragma once

#include "ranking.cuh"

struct Settings {  // SETTINGS in ops/small/sampler.py
  unsigned long long stream;
  int seat, prompt_len, top_k;
  float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
  int num_biases;

  __device__ __forceinline__ bool penalised() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0 || num_biases;
  }
};

struct Bias {  // BIAS in the same file
  int token;
  float bias;
  int banned_below;
};

struct Slice {
  const scalar_t* logits;  // the whole row
  float* penalised;        // what takes its place, or null if nothing does
  int size, begin, end;    // tokens in the row, and those of this thread block

  __device__ __forceinline__ bool has(int token) const { return begin <= token && token < end; }

  // Of any token in the row.
  __device__ __forceinline__ float logit(int token) const { return penalised ? penalised[token] : to_float(logits[token]); }

  // Calls visit(token, logit) for this thread's share, with UNROLL loads in flight.
  template <int UNROLL = 1, class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    const int stride = blockDim.x * VECTOR;
#pragma unroll 1
    for (int first = begin + threadIdx.x * VECTOR; first < end; first += UNROLL * stride) {
      float values[UNROLL][VECTOR];
      load(values, first, stride);
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) {
        if (first + u * stride >= end) break;
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) visit(first + u * stride + i, values[u][i]);
      }
    }
  }

  // Past the end it loads the last logits again, so that no branch comes between the loads.
  template <int UNROLL>
  __device__ __forceinline__ void load(float (&values)[UNROLL][VECTOR], int first, int stride) const {
    constexpr int PIECE = VECTOR < 4 ? VECTOR : 4;  // floats in one access
    if (!penalised) {
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) load_floats(values[u], logits + min(first + u * stride, end - VECTOR));
      return;
    }
#pragma unroll
    for (int at = 0; at < UNROLL * VECTOR; at += PIECE) {
      float piece[PIECE];
      load_floats(piece, penalised + min(first + at / VECTOR * stride, end - VECTOR) + at % VECTOR);
#pragma unroll
      for (int i = 0; i < PIECE; ++i) values[at / VECTOR][at % VECTOR + i] = piece[i];
    }
  }

  // Fills its part of `penalised`, which first holds a word for each token: two flags, and below them the
  // token's count in the output.
  __device__ __forceinline__ void penalise(const Settings& settings, const int* history, int length, const Bias* biases) const {
    constexpr unsigned IN_PROMPT = 1u << 31, BIASED = 1u << 30;
    unsigned* counts = reinterpret_cast<unsigned*>(penalised);
    for (int token = begin + threadIdx.x; token < end; token += blockDim.x) counts[token] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < length; i += blockDim.x) {
      const int token = history[i];
      if (has(token)) i < settings.prompt_len ? atomicOr(counts + token, IN_PROMPT) : atomicAdd(counts + token, 1u);
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < settings.num_biases; i += blockDim.x) {
      if (has(biases[i].token)) atomicOr(counts + biases[i].token, BIASED);
    }
    __syncthreads();
    const auto store = [&](int token, float logit, unsigned seen) {
      const unsigned times = seen & ~IN_PROMPT;
      if (seen) logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
      if (times) logit -= times * settings.frequency_penalty + settings.presence_penalty;
      counts[token] = __float_as_uint(logit);
    };
    for (int token = begin + threadIdx.x; token < end; token += blockDim.x) {
      const unsigned seen = __ldcg(counts + token);
      if (!(seen & BIASED)) store(token, to_float(logits[token]), seen);
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < settings.num_biases; i += blockDim.x) {  // the bias comes before the penalties
      const Bias entry = biases[i];
      if (!has(entry.token)) continue;
      const float added = length < entry.banned_below ? -INFINITY : entry.bias;
      store(entry.token, to_float(logits[entry.token]) + added, __ldcg(counts + entry.token) & ~BIASED);
    }
    __syncthreads();
  }
};
