// FUNCTION(x) or, with GATED, FUNCTION(gate) * up. A thread per VECTOR outputs.
#include "activations.cuh"
#include "dependent_launch.cuh"
#include "dtypes.cuh"

extern "C" __global__ void activate(
    const scalar_t* __restrict__ x,  // [row, size], or when gated [row, 2 * size]: gate, then up
    scalar_t* __restrict__ out,      // [row, size]
    int size) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int64_t row = blockIdx.x;
  const int at = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
  if (at >= size) return;
  float values[VECTOR], up[VECTOR];
  load_floats(values, x + row * size * (1 + GATED) + at);
  if (GATED) load_floats(up, x + row * size * 2 + size + at);
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) values[i] = GATED ? FUNCTION(values[i]) * up[i] : FUNCTION(values[i]);
  store_floats(out + row * size + at, values);
}
