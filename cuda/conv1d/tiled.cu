// Its one idea: a thread block copies its inputs and the filter to shared memory, so that each is read
// from global memory once and the inner loop has no bounds checks. A long filter goes in chunks.
#include "signal.cuh"

constexpr int CHUNK = THREADS;  // taps

extern "C" __global__ void __launch_bounds__(THREADS) conv1d_tiled(
    const scalar_t* __restrict__ x,     // [signal, length]
    const scalar_t* __restrict__ taps,  // [num_taps]
    scalar_t* __restrict__ out,         // [signal, out_length]
    int length, int out_length, int num_taps, int left, int tiles_per_signal) {
  __shared__ float inputs[THREADS + CHUNK], filter[CHUNK];
  const Tile tile = locate_tile(blockIdx.x, tiles_per_signal, THREADS, x, out, length, out_length);
  float sum = 0;
  for (int done = 0; done < num_taps; done += CHUNK) {
    const int count = min(num_taps - done, CHUNK);
    gather<THREADS + CHUNK>(tile.x, length, tile.first + done - left, THREADS + count - 1,
                            [&](int i, scalar_t value) { inputs[i] = to_float(value); });
    gather<CHUNK>(taps, num_taps, done, count, [&](int i, scalar_t value) { filter[i] = to_float(value); });
    __syncthreads();
    for (int k = 0; k < count; ++k) sum += filter[k] * inputs[threadIdx.x + k];
    __syncthreads();
  }
  const int i = tile.first + threadIdx.x;
  if (i < out_length) tile.out[i] = from_float<scalar_t>(sum);
}
