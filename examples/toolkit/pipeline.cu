// SwiGLU with cuda_pipeline.h, double-buffered: a thread's next gate and up are on their way while it works on
// these. A thread block per row, and 4 bytes to a copy, which is the least that cp.async takes.
#include <cuda_pipeline.h>

#include "activations.cuh"
#include "dtypes.cuh"

constexpr int VECTOR = 4 / sizeof(scalar_t), STEP = THREADS * VECTOR;

extern "C" __global__ void __launch_bounds__(THREADS) swiglu(
    const scalar_t* x,  // [row, 2 * size]: gate, then up
    scalar_t* out,      // [row, size]
    int size) {
  __shared__ __align__(4) scalar_t stages[2][2][STEP];  // [stage, gate or up, element]
  x += int64_t(blockIdx.x) * 2 * size, out += int64_t(blockIdx.x) * size;
  const int own = threadIdx.x * VECTOR;
  const auto fetch = [&](int stage, int at) {
    if (at < size) {
      __pipeline_memcpy_async(&stages[stage][0][own], x + at, 4);
      __pipeline_memcpy_async(&stages[stage][1][own], x + size + at, 4);
    }
    __pipeline_commit();
  };

  fetch(0, own);
  for (int at = own, stage = 0; at < size; at += STEP, stage ^= 1) {
    fetch(stage ^ 1, at + STEP);
    __pipeline_wait_prior(1);  // all but the newest copies have landed
    for (int i = 0; i < VECTOR; ++i) {
      const float gate = to_float(stages[stage][0][own + i]), up = to_float(stages[stage][1][own + i]);
      out[at + i] = from_float<scalar_t>(silu(gate) * up);
    }
  }
}
