// Paged attention, boring and correct: one thread works out one head of one query, key by key.
#include "paged.cuh"

extern "C" __global__ void attention_naive(
    const scalar_t* q,         // [token, head, dim]
    const scalar_t* k_blocks,  // [block, kv_head, token, dim]
    const scalar_t* v_blocks,  // the same
    scalar_t* out,             // [token, head, dim]
    const int* token_seqs,     // [token]
    const int* positions,      // [token]
    const int* kv_lens,        // [seq]
    const int* block_tables,   // [seq, table_stride]
    int table_stride, int num_tokens, float scale) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  const int token = row / NUM_HEADS, kv_head = row % NUM_HEADS / GROUP;
  if (token >= num_tokens) return;
  const int seq = token_seqs[token];
  const int* table = block_tables + int64_t(seq) * table_stride;
  const int end = min(positions[token] + 1, kv_lens[seq]);  // padding has no keys

  // The running maximum keeps every exponent at or below zero.
  float largest = -INFINITY, total = 0, result[HEAD_DIM] = {};
  for (int key = first_visible(end - 1); key < end; ++key) {
    const int64_t at = kv_offset(table[key / BLOCK_SIZE], kv_head, key);
    float score = 0;
    for (int d = 0; d < HEAD_DIM; ++d) score += to_float(q[int64_t(row) * HEAD_DIM + d]) * to_float(k_blocks[at + d]);
    score *= scale;

    const float raised = fmaxf(largest, score);
    const float fade = expf(largest - raised), weight = expf(score - raised);
    largest = raised;
    total = total * fade + weight;
    for (int d = 0; d < HEAD_DIM; ++d) result[d] = result[d] * fade + weight * to_float(v_blocks[at + d]);
  }
  for (int d = 0; d < HEAD_DIM; ++d) {
    out[int64_t(row) * HEAD_DIM + d] = from_float<scalar_t>(end > 0 ? result[d] / total : 0.0f);
  }
}
