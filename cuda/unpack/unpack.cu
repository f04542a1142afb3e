// Applies a step's upload to the tables and tokens that the device keeps, and fills the batch's
// arrays from them. A thread block per sequence.
#include "dependent_launch.cuh"

struct Update {
  int seat, at, first_block, new_blocks, new_tokens;
};

extern "C" __global__ void unpack_step(
    const Update* updates,    // [seq]
    const int* tail,          // from each update's `at`: its new blocks, then its new tokens
    const int* query_starts,  // [seq + 1]
    const int* kv_lens,       // [seq]
    int* seat_tables,         // [seat, table_stride]
    int* seat_tokens,         // [seat, token_stride]
    int* block_tables,        // [seq, table_stride]
    int* token_ids, int* positions, int* slots, int* token_seqs,  // [token]
    int table_stride, int token_stride, int block_size, int num_tokens) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int seq = blockIdx.x, first = query_starts[seq], queries = query_starts[seq + 1] - first;
  const int length = kv_lens[seq];
  if (seq == gridDim.x - 1) {  // the spare rows of a padded step
    for (int i = first + queries + threadIdx.x; i < num_tokens; i += blockDim.x) {
      token_ids[i] = positions[i] = token_seqs[i] = 0, slots[i] = -1;
    }
  }
  if (length == 0) {  // padding
    if (threadIdx.x < queries) token_ids[first] = positions[first] = 0, slots[first] = -1, token_seqs[first] = seq;
    return;
  }
  const Update update = updates[seq];
  int* table = seat_tables + int64_t(update.seat) * table_stride;
  int* tokens = seat_tokens + int64_t(update.seat) * token_stride;

  for (int i = threadIdx.x; i < update.new_blocks; i += blockDim.x) table[update.first_block + i] = tail[update.at + i];
  __syncthreads();
  for (int i = threadIdx.x; i * block_size < length; i += blockDim.x) block_tables[int64_t(seq) * table_stride + i] = table[i];
  for (int i = threadIdx.x; i < queries; i += blockDim.x) {
    const int position = length - queries + i;
    if (i < update.new_tokens) tokens[position] = tail[update.at + update.new_blocks + i];
    token_ids[first + i] = tokens[position];
    positions[first + i] = position;
    slots[first + i] = table[position / block_size] * block_size + position % block_size;
    token_seqs[first + i] = seq;
  }
}
