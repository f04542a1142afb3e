// out[row, j] = x[row, order[j]]. The reads are scattered, but over one row, which the caches hold.
#include "dtypes.cuh"

extern "C" __global__ void gather_columns(
    const scalar_t* __restrict__ x,  // [row, size]
    const int* __restrict__ order,   // [size]
    scalar_t* __restrict__ out,      // [row, size]
    int size) {
  const int column = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
  if (column >= size) return;
  const int64_t row = int64_t(blockIdx.x) * size;
  Pack<scalar_t, VECTOR> values;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) values.at[i] = x[row + order[column + i]];
  *reinterpret_cast<Pack<scalar_t, VECTOR>*>(out + row + column) = values;
}
