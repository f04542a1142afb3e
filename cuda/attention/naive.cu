// Paged attention, boring and correct: one thread works out one head of one query, key by key.
#include "dependent_launch.cuh"
#include "kv_read.cuh"
#include "visible.cuh"

extern "C" __global__ void attention_naive(
    const scalar_t* q,         // [token, head, dim]
    const kv_t* k_blocks,      // [block, kv_head, token, dim]
    const kv_t* v_blocks,      // the same
    const float* k_scales,     // [block, kv_head, token], in int8
    const float* v_scales,     // the same
    scalar_t* out,             // [token, head, dim]
    const int* token_seqs,     // [token]
    const int* positions,      // [token]
    const int* kv_lens,        // [seq]
    const int* block_tables,   // [seq, table_stride]
    float* log_totals,         // [token, head], for a BlockScorer
    int table_stride, int num_tokens, float scale) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  const int token = row / NUM_HEADS, kv_head = row % NUM_HEADS / GROUP;
  if (token >= num_tokens) return;
  const int seq = token_seqs[token];
  const int* table = block_tables + int64_t(seq) * table_stride;
  const int end = min(positions[token] + 1, kv_lens[seq]);  // padding has no keys

  // The running maximum keeps every exponent at or below zero.
  float largest = -INFINITY, total = 0, result[HEAD_DIM] = {};
  for (int key = next_visible(end - 1, 0); key < end; key = next_visible(end - 1, key + 1)) {
    const int block = table[key / BLOCK_SIZE];
    if (is_missing(block)) continue;
    const int64_t at = kv_row(block, kv_head, key);
    const kv_t *k = k_blocks + at * HEAD_DIM, *v = v_blocks + at * HEAD_DIM;
    float score = 0;
    for (int d = 0; d < HEAD_DIM; ++d) score += to_float(q[int64_t(row) * HEAD_DIM + d]) * kv_float(k[d]);
    score *= scale * kv_scale(k_scales, at);

    const float raised = fmaxf(largest, score);
    const float fade = expf(largest - raised), weight = expf(score - raised);
    largest = raised;
    total = total * fade + weight;
    const float scaled = weight * kv_scale(v_scales, at);
    for (int d = 0; d < HEAD_DIM; ++d) result[d] = result[d] * fade + scaled * kv_float(v[d]);
  }
  for (int d = 0; d < HEAD_DIM; ++d) {
    out[int64_t(row) * HEAD_DIM + d] = from_float<scalar_t>(end > 0 ? result[d] / total : 0.0f);
  }
  if (BLOCK_SCORES) log_totals[row] = largest * LOG2_E + log2f(total);
}
