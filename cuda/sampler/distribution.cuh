// A row's distribution, given its largest logit: which tokens can be drawn, what they weigh, and their noise.
#pragma once

#include "histogram.cuh"
#include "slice.cuh"

// The noise lies between -2.82 and 22.88, so a token this far below the best can never be drawn.
constexpr float HOPELESS = -26.0f;

// A temperature too small to divide by is greedy too.
__device__ __forceinline__ bool is_greedy(const Settings& settings) { return 1.0f / fabsf(settings.temperature) == INFINITY; }
__device__ __forceinline__ bool has_top_k(const Settings& settings, int size) { return 0 < settings.top_k && settings.top_k < size; }
__device__ __forceinline__ bool is_filtered(const Settings& settings, int size) {
  return !is_greedy(settings) && (has_top_k(settings, size) || settings.top_p < 1);
}

struct Distribution {
  float largest, inverse, lowest, top_p;
  unsigned long long stream;
  int position, top_k;

  __device__ __forceinline__ Distribution(const Settings& settings, float largest, int position)
      : largest(largest), inverse(1.0f / settings.temperature), lowest(fmaxf(HOPELESS, logf(settings.min_p))),
        top_p(settings.top_p), stream(settings.stream), position(position), top_k(settings.top_k) {}

  __device__ __forceinline__ float scaled(float logit) const { return (logit - largest) * inverse; }

  // Whether a token is left for top-k and top-p to judge, after min-p.
  __device__ __forceinline__ bool possible(float logit) const { return logit == largest || scaled(logit) >= lowest; }

  // Of a possible token. A larger logit never has a later bin.
  __device__ __forceinline__ int bin(float logit) const { return min(int(scaled(logit) * (BINS / HOPELESS)), BINS - 1); }

  // Top-k counts tokens, and top-p adds up their probabilities. Each keeps the likeliest until it has what it needs.
  __device__ __forceinline__ Mass mass(float logit, bool counting) const { return counting ? 1 : Mass(expf(scaled(logit)) * 0x1p40f); }
  __device__ __forceinline__ Mass needed(Mass total, bool counting) const {
    return counting ? min(Mass(top_k), total) : max(Mass(double(total) * top_p), 1ull);
  }

  __device__ __forceinline__ unsigned random_bits(int token) const {
    unsigned long long x = stream + ((unsigned long long)position << 32 | token) * 0x9e3779b97f4a7c15ull;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return (x ^ x >> 31) >> 32;
  }

  // The token's score: its scaled logit plus Gumbel noise.
  __device__ __forceinline__ Ranked draw(int token, float logit) const {
    const float uniform = fminf((float(random_bits(token)) + 0.5f) * 0x1p-32f, 1.0f - 0x1p-24f);
    return ranked(scaled(logit) + -logf(-log1pf(-uniform)), token);  // log1p keeps the large draws precise
  }

  // Rules most tokens out with no logarithm: the noise is below -log(uniform), which the leading zeros bound.
  __device__ __forceinline__ bool may_reach(int token, float logit, float score) const {
    constexpr float ABOVE_LN_2 = 0.7f;  // by more than any rounding
    return scaled(logit) + ABOVE_LN_2 * (__clz(random_bits(token)) + 1) >= score;
  }
};
