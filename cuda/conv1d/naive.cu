// The boring one. Its one idea: a thread per output, which reads all that it needs from global memory.
#include "signal.cuh"

extern "C" __global__ void conv1d_naive(
    const scalar_t* __restrict__ x,     // [signal, length]
    const scalar_t* __restrict__ taps,  // [num_taps]
    scalar_t* __restrict__ out,         // [signal, out_length]
    int length, int out_length, int num_taps, int left, int tiles_per_signal) {
  const Tile tile = locate_tile(blockIdx.x, tiles_per_signal, THREADS, x, out, length, out_length);
  const int i = tile.first + threadIdx.x;
  if (i >= out_length) return;
  float sum = 0;
  for (int k = 0; k < num_taps; ++k) {
    if (within(i + k - left, length)) sum += to_float(taps[k]) * to_float(tile.x[i + k - left]);
  }
  tile.out[i] = from_float<scalar_t>(sum);
}
