// The log-probability and rank of one token per row, and the row's k likeliest tokens.
// A thread block per row. k is small, so each of those is one more pass for the best that is left.
#include "dependent_launch.cuh"
#include "ranking.cuh"
#include "reduce.cuh"

extern "C" __global__ void __launch_bounds__(1024) rank_tokens(
    const scalar_t* logits,  // [row, size]
    const int* tokens,       // [row]
    int* ids,                // [row, 1 + k]: the token's rank, then the likeliest tokens
    float* values,           // [row, 1 + k]
    int size, int k) {
  wait_for_earlier_kernels();
  start_next_kernel();
  logits += int64_t(blockIdx.x) * size;
  ids += blockIdx.x * (1 + k);
  values += blockIdx.x * (1 + k);
  const auto best_below = [&](Ranked limit) {
    Ranked best = 0;
    for_logits<VECTOR>(logits, size, [&](int token, float logit) {
      if (ranked(logit, token) < limit) best = max(best, ranked(logit, token));
    });
    return block_reduce(best, Max());
  };

  Ranked best = best_below(~0ull);
  const int token = max(tokens[blockIdx.x], 0);
  const Ranked chosen = ranked(to_float(logits[token]), token);
  const float largest = value_of(best);
  float total = 0;
  int rank = 0;
  for_logits<VECTOR>(logits, size, [&](int other, float logit) {
    total += expf(logit - largest);
    rank += ranked(logit, other) >= chosen;
  });
  const float log_total = logf(block_reduce(total, Sum()));
  rank = block_reduce(rank, Sum());

  if (threadIdx.x == 0) ids[0] = rank, values[0] = value_of(chosen) - largest - log_total;
  for (int i = 1; i <= k; ++i) {
    if (threadIdx.x == 0) ids[i] = token_of(best), values[i] = value_of(best) - largest - log_total;
    if (i < k) best = best_below(best);
  }
}
