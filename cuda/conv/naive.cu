// The boring one. Its one idea: a thread per token and channel, and two launches, so that every read of
// the rings comes before any write.
#include "rings.cuh"

__device__ __forceinline__ scalar_t input_at(const scalar_t* x, int64_t token, int channel) {
  const scalar_t* row = x + token * INPUT_SIZE + channel;
  return GATED ? gate_input(row[0], row[2 * CHANNELS]) : row[0];
}

extern "C" __global__ void convolve(
    const scalar_t* x,      // [token, INPUT_SIZE]
    const scalar_t* taps,   // [TAPS, channel]
    const scalar_t* bias,   // [channel], or null
    const scalar_t* rings,  // [block, HISTORY, channel]
    scalar_t* out,          // [token, channel]
    const int* token_seqs, const int* positions, const int* query_starts, const int* kv_lens,
    const int* block_tables, int table_stride) {
  const int token = blockIdx.x, channel = blockIdx.y * blockDim.x + threadIdx.x, seq = token_seqs[token];
  if (channel >= CHANNELS) return;
  float sum = bias ? to_float(bias[channel]) : 0.0f;
  for (int back = min(HISTORY, positions[token]); back >= 0; --back) {
    const int position = positions[token] - back;
    scalar_t input;
    if (token - back >= query_starts[seq]) {
      input = input_at(x, token - back, channel);
    } else {
      input = rings[ring_offset(block_tables[int64_t(seq) * table_stride + position / BLOCK_SIZE], position) + channel];
    }
    sum += to_float(taps[(HISTORY - back) * CHANNELS + channel]) * to_float(input);
  }
  if (SILU) sum = silu(sum);
  if (GATED) sum *= to_float(x[int64_t(token) * INPUT_SIZE + CHANNELS + channel]);
  out[int64_t(token) * CHANNELS + channel] = from_float<scalar_t>(kv_lens[seq] ? sum : 0.0f);
}

// The last HISTORY tokens in each block leave their inputs in its ring.
extern "C" __global__ void save_rings(
    const scalar_t* x, scalar_t* rings, const int* token_seqs, const int* positions, const int* slots,
    const int* kv_lens) {
  const int token = blockIdx.x, channel = blockIdx.y * blockDim.x + threadIdx.x, position = positions[token];
  if (channel >= CHANNELS || slots[token] < 0) return;
  if (position + HISTORY >= filled_until(position, kv_lens[token_seqs[token]])) {
    rings[ring_offset(slots[token] / BLOCK_SIZE, position) + channel] = input_at(x, token, channel);
  }
}
