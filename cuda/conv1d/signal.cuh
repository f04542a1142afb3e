// What the steps of the ladder share. Each computes out[i] = sum over k of taps[k] * x[i + k - left].
#pragma once

#include "dtypes.cuh"

// Whether 0 <= index < size, in one comparison.
__device__ __forceinline__ bool within(int index, int size) { return unsigned(index) < unsigned(size); }

// A run of outputs of one signal. Tiles are numbered signal by signal.
struct Tile {
  const scalar_t* x;  // the signal
  scalar_t* out;      // its output
  int first;          // output of this tile
};

__device__ __forceinline__ Tile locate_tile(
    unsigned index, unsigned tiles_per_signal, int size, const scalar_t* x, scalar_t* out, int length, int out_length) {
  const int64_t signal = index / tiles_per_signal;
  return {x + signal * length, out + signal * out_length, int(index % tiles_per_signal) * size};
}

// Calls keep(i, array[first + i]) for each i below ROOM, with zeros outside the array and from `count` on.
// A thread issues all of its loads before it uses one, so that their latencies overlap.
template <int ROOM, class Keep>
__device__ __forceinline__ void gather(const scalar_t* array, int size, int first, int count, Keep keep) {
  constexpr int EACH = (ROOM + THREADS - 1) / THREADS;
  scalar_t values[EACH];
#pragma unroll
  for (int e = 0; e < EACH; ++e) {
    const int i = e * THREADS + threadIdx.x;
    values[e] = i < count && within(first + i, size) ? array[first + i] : from_float<scalar_t>(0.0f);
  }
#pragma unroll
  for (int e = 0; e < EACH; ++e) {
    if (ROOM % THREADS == 0 || e * THREADS + threadIdx.x < ROOM) keep(e * THREADS + threadIdx.x, values[e]);
  }
}
