// RMSNorm or, with CENTERED, LayerNorm. A thread block per row, which stays in registers.
#include "dependent_launch.cuh"
#include "dtypes.cuh"
#include "reduce.cuh"

constexpr int PACKS = (SIZE / VECTOR + THREADS - 1) / THREADS;  // per thread

extern "C" __global__ void __launch_bounds__(THREADS) normalise_rows(
    const scalar_t* x,       // [row, SIZE]
    const scalar_t* weight,  // [SIZE]
    const scalar_t* bias,    // [SIZE], or null
    scalar_t* out,           // [row, SIZE]; with ACCUMULATE, the result is added to it
    scalar_t* residual,      // [row, SIZE], or null; gets x added, and is normalised in its place
    float eps) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int64_t row = int64_t(blockIdx.x) * SIZE;
  float values[PACKS][VECTOR] = {}, other[VECTOR], sum = 0;
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    const int at = (p * THREADS + threadIdx.x) * VECTOR;
    if (at >= SIZE) continue;
    load_floats(values[p], x + row + at);
    if (residual) {
      load_floats(other, residual + row + at);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) values[p][i] = to_float(from_float<scalar_t>(values[p][i] + other[i]));
      store_floats(residual + row + at, values[p]);
    }
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) sum += values[p][i];
  }

  const float mean = CENTERED ? block_reduce(sum, Sum()) / SIZE : 0.0f;
  float squares = 0;
#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    if ((p * THREADS + threadIdx.x) * VECTOR >= SIZE) continue;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) squares += (values[p][i] - mean) * (values[p][i] - mean);
  }
  const float scale = rsqrtf(block_reduce(squares, Sum()) / SIZE + eps);

#pragma unroll
  for (int p = 0; p < PACKS; ++p) {
    const int at = (p * THREADS + threadIdx.x) * VECTOR;
    if (at >= SIZE) continue;
    float shift[VECTOR] = {};
    if (bias) load_floats(shift, bias + at);
    load_floats(other, weight + at);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) values[p][i] = (values[p][i] - mean) * scale * other[i] + shift[i];
    if (ACCUMULATE) {
      load_floats(other, out + row + at);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) values[p][i] += other[i];
    }
    store_floats(out + row + at, values[p]);
  }
}
