// out[i] = scale * table[ids[i]], or with `add`, out[i] += that. A thread per VECTOR elements.
#include "dependent_launch.cuh"
#include "dtypes.cuh"

extern "C" __global__ void gather_rows(
    const int* __restrict__ ids,         // [row]
    const scalar_t* __restrict__ table,  // [id, size]
    scalar_t* __restrict__ out,          // [row, size]
    int size, float scale, bool add) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int column = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
  if (column >= size) return;
  out += int64_t(blockIdx.x) * size + column;
  float values[VECTOR], kept[VECTOR] = {};
  load_floats(values, table + int64_t(ids[blockIdx.x]) * size + column);
  if (add) load_floats(kept, out);
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) values[i] = scale * values[i] + kept[i];
  store_floats(out, values);
}
