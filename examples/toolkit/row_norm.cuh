// The arithmetic of a norm, for a thread block that has one row. `sum` adds a value up over the block.
#pragma once

#include "dtypes.cuh"

template <class Sum>
__device__ void normalise_row(
    const scalar_t* x,       // [row, size]
    const scalar_t* weight,  // [size]
    const scalar_t* bias,    // [size], or null
    scalar_t* out,           // [row, size]
    scalar_t* residual,      // [row, size], or null; gets x added, and is normalised in its place
    int size, float eps, bool centered, Sum sum) {
  const int64_t row = int64_t(blockIdx.x) * size;
  const scalar_t* values = (residual ? residual : x) + row;
  float total = 0, squares = 0;
  for (int i = threadIdx.x; i < size; i += THREADS) {
    if (residual) residual[row + i] = from_float<scalar_t>(to_float(residual[row + i]) + to_float(x[row + i]));
    total += to_float(values[i]);
  }
  const float mean = centered ? sum(total) / size : 0.0f;
  for (int i = threadIdx.x; i < size; i += THREADS) {
    squares += (to_float(values[i]) - mean) * (to_float(values[i]) - mean);
  }
  const float scale = rsqrtf(sum(squares) / size + eps);
  for (int i = threadIdx.x; i < size; i += THREADS) {
    const float scaled = (to_float(values[i]) - mean) * scale * to_float(weight[i]);
    out[row + i] = from_float<scalar_t>(scaled + (bias ? to_float(bias[i]) : 0.0f));
  }
}
