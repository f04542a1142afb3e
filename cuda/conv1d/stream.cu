// For short filters, which are bound by memory. Its one idea: move nothing but aligned 16-byte packs,
// straight between global memory and registers, whatever the length and the padding.
//
// A thread's outputs are one aligned pack. Its inputs then start anywhere in a pack, so it loads the packs
// around them and shifts those in registers. Neighbours load the same packs, and find them in L1.
#include "signal.cuh"

constexpr int VECTOR = 16 / sizeof(scalar_t);
constexpr int WINDOW = VECTOR + TAPS - 1;                  // inputs of one pack of outputs
constexpr int PACKS = (WINDOW + 2 * VECTOR - 2) / VECTOR;  // that they can touch
constexpr int WORDS = 4 * PACKS;

// Elements from the last 16-byte boundary to array[index].
__device__ __forceinline__ int misalignment(const scalar_t* array, int index) {
  return (unsigned(reinterpret_cast<uint64_t>(array)) / unsigned(sizeof(scalar_t)) + unsigned(index)) % VECTOR;
}

__device__ __forceinline__ unsigned bits_of(scalar_t value) {
  unsigned bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

// Adds the elements of a pack that an end of the signal cuts through.
__device__ __forceinline__ void load_cut_pack(unsigned* words, const scalar_t* x, int at, int length) {
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    if (within(at + i, length)) words[i * 4 / VECTOR] |= bits_of(x[at + i]) << (i * 128 / VECTOR % 32);
  }
}

// Drops the first `shift` elements. Register indices must be constants, so it goes bit by bit.
__device__ __forceinline__ void shift_down(unsigned (&words)[WORDS], int shift) {
  const int bytes = shift * sizeof(scalar_t);
#pragma unroll
  for (int by = 2; by > 0; --by) {
#pragma unroll
    for (int i = 0; i + by < WORDS; ++i) words[i] = bytes & 4 * by ? words[i + by] : words[i];
  }
  if (sizeof(scalar_t) == 4) return;
#pragma unroll
  for (int i = 0; i < WORDS; ++i) {
    words[i] = (uint64_t(words[i + 1 < WORDS ? i + 1 : i]) << 32 | words[i]) >> (bytes & 2) * 8;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) conv1d_stream(
    const scalar_t* __restrict__ x,     // [signal, length]
    const scalar_t* __restrict__ taps,  // [TAPS]
    scalar_t* __restrict__ out,         // [signal, out_length]
    int length, int out_length, int left, int tiles_per_signal, unsigned tiles) {
  constexpr int STRIDE = 32 * VECTOR;  // a warp has a tile, of ROUNDS times this
  const unsigned index = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
  if (index >= tiles) return;
  const Tile tile = locate_tile(index, tiles_per_signal, ROUNDS * STRIDE, x, out, length, out_length);
  const int first = tile.first + threadIdx.x % 32 * VECTOR - misalignment(tile.out, 0);
  if (first >= out_length) return;
  const int shift = misalignment(tile.x, first - left), start = first - left - shift;
  const int whole_starts = max(length - VECTOR + 1, 0);  // a pack that starts below this is all inside

  unsigned words[ROUNDS][WORDS];
#pragma unroll
  for (int i = 0; i < ROUNDS * PACKS; ++i) {
    const int pack = i % PACKS, at = start + i / PACKS * STRIDE + pack * VECTOR;
    uint4 four = make_uint4(0, 0, 0, 0);
    if (pack * VECTOR < shift + WINDOW && within(at, whole_starts)) four = *reinterpret_cast<const uint4*>(tile.x + at);
    unsigned* to = words[i / PACKS] + 4 * pack;
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
  }
  float weights[TAPS];
#pragma unroll
  for (int k = 0; k < TAPS; ++k) weights[k] = to_float(taps[k]);

#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    const int from = start + round * STRIDE, to = first + round * STRIDE;
    if (to >= out_length) return;
    if (from < 0 || from + PACKS * VECTOR > length) {
#pragma unroll
      for (int pack = 0; pack < PACKS; ++pack) {
        const int at = from + pack * VECTOR;
        const bool cut = at > -VECTOR && at < length && !within(at, whole_starts);
        if (cut) load_cut_pack(words[round] + 4 * pack, tile.x, at, length);
      }
    }
    shift_down(words[round], shift);
    scalar_t window[PACKS * VECTOR];
    memcpy(window, words[round], sizeof window);
    float sums[VECTOR] = {};
#pragma unroll
    for (int k = 0; k < TAPS; ++k) {
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) sums[i] += weights[k] * to_float(window[i + k]);
    }
    if (to >= 0 && to + VECTOR <= out_length) {
      store_floats(tile.out + to, sums);
    } else {
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) {
        if (within(to + i, out_length)) tile.out[to + i] = from_float<scalar_t>(sums[i]);
      }
    }
  }
}
