// Its one idea: a thread owns OUTPUTS neighbouring outputs and slides a window of inputs through its
// registers. One read of shared memory then feeds 24 multiply-adds, where `tiled` needs two for each.
#include "signal.cuh"

constexpr int TILE = THREADS * OUTPUTS;
constexpr int CHUNK = 512;  // taps in shared memory at a time
constexpr int STEP = 16;    // taps in registers at a time
// Threads read 16 bytes each, OUTPUTS floats apart. An odd number of 16-byte units avoids bank conflicts.
static_assert(OUTPUTS % 8 == 4 && CHUNK % STEP == 0, "bad specialisation");

template <int COUNT>
__device__ __forceinline__ void read_floats(float* to, const float* from) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(from + i);
    to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
  }
}

// Applies the first `count` of STEP taps. The rest are skipped, since zero times infinity is not zero.
__device__ __forceinline__ void slide(
    float (&sums)[OUTPUTS], float (&window)[OUTPUTS + STEP], const float* inputs, const float* filter, int count) {
  float weights[STEP];
  read_floats<STEP>(weights, filter);
  read_floats<STEP>(window + OUTPUTS, inputs + OUTPUTS);
#pragma unroll
  for (int k = 0; k < STEP; ++k) {
    if (k >= count) continue;
#pragma unroll
    for (int i = 0; i < OUTPUTS; ++i) sums[i] += weights[k] * window[i + k];
  }
#pragma unroll
  for (int i = 0; i < OUTPUTS; ++i) window[i] = window[i + STEP];
}

extern "C" __global__ void __launch_bounds__(THREADS) conv1d_window(
    const scalar_t* __restrict__ x,     // [signal, length]
    const scalar_t* __restrict__ taps,  // [num_taps]
    scalar_t* __restrict__ out,         // [signal, out_length]
    int length, int out_length, int num_taps, int left, int tiles_per_signal) {
  __shared__ __align__(16) float inputs[TILE + CHUNK];
  __shared__ __align__(16) float filter[CHUNK];
  const Tile tile = locate_tile(blockIdx.x, tiles_per_signal, TILE, x, out, length, out_length);
  float* mine = inputs + threadIdx.x * OUTPUTS;
  const bool needed = tile.first + threadIdx.x * OUTPUTS < out_length;
  float sums[OUTPUTS] = {}, window[OUTPUTS + STEP];
  for (int done = 0; done < num_taps; done += CHUNK) {
    const int count = min(num_taps - done, CHUNK);
    gather<TILE + CHUNK>(tile.x, length, tile.first + done - left, TILE + count - 1,
                         [&](int i, scalar_t value) { inputs[i] = to_float(value); });
    gather<CHUNK>(taps, num_taps, done, count, [&](int i, scalar_t value) { filter[i] = to_float(value); });
    __syncthreads();
    if (needed) {
      read_floats<OUTPUTS>(window, mine);
      int k = 0;
      for (; k + STEP <= count; k += STEP) slide(sums, window, mine + k, filter + k, STEP);
      if (k < count) slide(sums, window, mine + k, filter + k, count - k);
    }
    __syncthreads();
  }

  // Out through shared memory, so that a warp writes neighbours.
#pragma unroll
  for (int i = 0; i < OUTPUTS; i += 4) {
    *reinterpret_cast<float4*>(mine + i) = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
  }
  __syncthreads();
#pragma unroll
  for (int e = 0; e < OUTPUTS; ++e) {
    const int i = e * THREADS + threadIdx.x;
    if (tile.first + i < out_length) tile.out[tile.first + i] = from_float<scalar_t>(inputs[i]);
  }
}
