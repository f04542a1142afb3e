// What a library GEMM leaves undone: out = x + bias + residual. `out` may be `x` or `residual`.
#include "dtypes.cuh"

extern "C" __global__ void add_rows(
    const scalar_t* x,         // [row, size]
    const scalar_t* bias,      // [size], or null
    const scalar_t* residual,  // [row, size], or null
    scalar_t* out,             // [row, size]
    int size) {
  const int column = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
  if (column >= size) return;
  const int64_t at = int64_t(blockIdx.x) * size + column;
  float values[VECTOR], shift[VECTOR] = {}, kept[VECTOR] = {};
  load_floats(values, x + at);
  if (bias) load_floats(shift, bias + column);
  if (residual) load_floats(kept, residual + at);
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) values[i] = values[i] + shift[i] + kept[i];
  store_floats(out + at, values);
}
