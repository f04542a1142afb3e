// Gates, convolution, SiLU and the state in one pass. Its one idea: only the first HISTORY tokens of a
// chunk need the rings, so the rest can be tiled as if the batch were one long sequence.
//
// The first thread blocks each take the head of one sequence's chunk. A head alone reads rings, and alone
// writes the ring of the block in which its chunk starts, so the two cannot race. The others each take
// TOKENS packed tokens, and write the rings of later blocks. A decode step has nothing but heads.
// A thread owns VECTOR channels, and issues its loads before it uses one.
#include "dependent_launch.cuh"
#include "reduce.cuh"
#include "rings.cuh"

static_assert(TOKENS <= 32 && CHANNELS % VECTOR == 0, "bad specialisation");
using Values = Pack<scalar_t, VECTOR>;

// VECTOR values as whole words. Held as 16-bit elements, each would take a register of its own.
template <int BYTES>
struct Words { using type = Pack<unsigned, BYTES / 4>; };
template <>
struct Words<2> { using type = Pack<unsigned short, 1>; };
using Piece = Words<sizeof(Values)>::type;

template <class To, class From>
__device__ __forceinline__ To as(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__device__ __forceinline__ float element(const Piece& piece, int i) { return to_float(as<Values>(piece).at[i]); }

__device__ __forceinline__ Piece load(const scalar_t* address, bool wanted = true) {
  Piece piece = {};
  if (wanted) piece = *reinterpret_cast<const Piece*>(address);
  return piece;
}

__device__ __forceinline__ void store(scalar_t* address, const Piece& piece) { *reinterpret_cast<Piece*>(address) = piece; }

// One token's input as it lies in memory: b and x, or only x.
struct Input {
  Piece b, x;

  __device__ __forceinline__ void fetch(const scalar_t* rows, int64_t token, bool wanted) {
    if (GATED) b = load(rows + token * INPUT_SIZE, wanted);
    x = load(rows + token * INPUT_SIZE + (GATED ? 2 * CHANNELS : 0), wanted);
  }

  __device__ __forceinline__ Piece gated() const {
    if (!GATED) return x;
    Values product;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) product.at[i] = gate_input(as<Values>(b).at[i], as<Values>(x).at[i]);
    return as<Piece>(product);
  }
};

struct Filter {
  Piece taps[TAPS], bias;

  // The output of the last of TAPS inputs.
  __device__ __forceinline__ Piece apply(const Piece* window, const Piece& gate) const {
    Values result;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      float sum = element(bias, i);
#pragma unroll
      for (int k = 0; k < TAPS; ++k) sum = fmaf(element(taps[k], i), element(window[k], i), sum);
      if (SILU) sum = __fdividef(sum, 1.0f + __expf(-sum));  // the exact division would bind before memory
      result.at[i] = from_float<scalar_t>(GATED ? sum * element(gate, i) : sum);
    }
    return as<Piece>(result);
  }
};

// The chunk is `count` tokens from `token` on, and ends a sequence of `length`.
__device__ __forceinline__ void convolve_head(
    const Filter& filter, const scalar_t* x, scalar_t* rings, scalar_t* out, const int* table, int64_t token, int count,
    int length) {
  if (length == 0) {
#pragma unroll 1
    for (int t = 0; t < count; ++t) store(out + (token + t) * CHANNELS, Piece{});
    return;
  }
  const int start = length - count, stop = filled_until(start, length), block = table[start / BLOCK_SIZE];
  Input inputs[HISTORY], kept[HISTORY];
  Piece window[2 * HISTORY], gates[HISTORY];
#pragma unroll
  for (int t = 0; t < HISTORY; ++t) {
    const int earlier = start - HISTORY + t, last = stop - HISTORY + t;
    inputs[t].fetch(x, token + t, t < count);
    gates[t] = load(x + (token + t) * INPUT_SIZE + CHANNELS, GATED && t < count);
    kept[t].fetch(x, token + last - start, last >= start);
    window[t] = load(rings + ring_offset(table[max(earlier, 0) / BLOCK_SIZE], earlier), earlier >= 0);
  }
#pragma unroll
  for (int t = 0; t < HISTORY; ++t) {
    const int last = stop - HISTORY + t;
    window[HISTORY + t] = inputs[t].gated();
    if (t < count) store(out + (token + t) * CHANNELS, filter.apply(window + t, gates[t]));
    if (last >= start) store(rings + ring_offset(block, last), kept[t].gated());
  }
}

extern "C" __global__ void __launch_bounds__(128) convolve_fused(
    const scalar_t* x,                  // [token, INPUT_SIZE]; with __restrict__, loads sink below stores
    const scalar_t* __restrict__ taps,  // [TAPS, channel]
    const scalar_t* __restrict__ bias,  // [channel], or null
    scalar_t* __restrict__ rings,       // [block, HISTORY, channel]
    scalar_t* __restrict__ out,         // [token, channel]
    const int* __restrict__ token_seqs, const int* __restrict__ slots, const int* __restrict__ query_starts,
    const int* __restrict__ kv_lens, const int* __restrict__ block_tables, int table_stride, int num_seqs,
    int num_tokens) {
  const int channel = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
  const bool live = channel < CHANNELS;  // spare lanes stay, for the shuffles
  x += channel, rings += channel, out += channel;
  Filter filter;
  filter.bias = load(bias + channel, live && bias);
#pragma unroll
  for (int k = 0; k < TAPS; ++k) filter.taps[k] = load(taps + k * CHANNELS + channel, live);
  wait_for_earlier_kernels();
  start_next_kernel();

  if (blockIdx.x < num_seqs) {
    const int seq = blockIdx.x, token = query_starts[seq], count = query_starts[seq + 1] - token;
    const int* table = block_tables + int64_t(seq) * table_stride;
    if (live && count) convolve_head(filter, x, rings, out, table, token, count, kv_lens[seq]);
    return;
  }

  const int first = (blockIdx.x - num_seqs) * TOKENS;
  Input inputs[HISTORY + TOKENS];
  Piece window[HISTORY + TOKENS], gates[TOKENS];
#pragma unroll
  for (int t = -HISTORY; t < TOKENS; ++t) {
    const bool wanted = live && unsigned(first + t) < unsigned(num_tokens);
    inputs[HISTORY + t].fetch(x, int64_t(first) + t, wanted);
    if (t >= 0) gates[t] = load(x + (int64_t(first) + t) * INPUT_SIZE + CHANNELS, GATED && wanted);
  }
  __syncwarp();  // or the compiler puts some of those loads off

  // While those are in flight, lane t works out what is to be done for token t.
  const int token = first + threadIdx.x % 32;
  bool past_head = false;
  int ring_row = -1;
  if (threadIdx.x % 32 < TOKENS && token < num_tokens) {
    const int seq = token_seqs[token], slot = slots[token], length = kv_lens[seq];
    const int offset = token - query_starts[seq], position = length - (query_starts[seq + 1] - token);
    past_head = slot >= 0 && offset >= HISTORY;
    if (slot >= 0 && offset > slot % BLOCK_SIZE && position + HISTORY >= filled_until(position, length)) {
      ring_row = slot / BLOCK_SIZE * HISTORY + position % HISTORY;
    }
  }
  const unsigned outputs = __ballot_sync(FULL_WARP, past_head);

#pragma unroll
  for (int t = -HISTORY; t < TOKENS; ++t) {
    window[HISTORY + t] = inputs[HISTORY + t].gated();
    if (t < 0) continue;
    const int row = __shfl_sync(FULL_WARP, ring_row, t);
    if (live && outputs >> t & 1) store(out + (int64_t(first) + t) * CHANNELS, filter.apply(window + t, gates[t]));
    if (live && row >= 0) store(rings + int64_t(row) * CHANNELS, window[HISTORY + t]);
  }
}
