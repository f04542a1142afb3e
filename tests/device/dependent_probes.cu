// Kernels that opt in to dependent launch. Each runs as 2 thread blocks of 64, and out = weight * x.
#include "dependent_launch.cuh"

extern "C" __global__ void scale(const float* __restrict__ weight, const float* __restrict__ x, float* out, int fault) {
  __shared__ float staged[64];
  const int i = blockIdx.x * 64 + threadIdx.x;
  staged[threadIdx.x] = weight[i];
  float early = 0;
  if (fault == 1) early = x[i];  // early load
  if (fault == 2) out[i] = 0;  // early store
  if (fault == 3) atomicAdd(out + i, 1.0f);  // early atomic
  if (fault == 4 && blockIdx.x == 1) return;

  // One thread waits for its warp, and one warp for the thread block.
  if (threadIdx.x == 0) wait_for_earlier_kernels();
  start_next_kernel();
  __syncwarp();
  if (threadIdx.x < 32 || fault == 5) early += 0 * x[blockIdx.x];  // other warp
  __syncthreads();
  if (fault == 6) early += __ldg(x + 127 - i);  // as a constant
  out[i] = early + staged[threadIdx.x] * x[i];
}

extern "C" __global__ void double_all(float* x) { x[blockIdx.x * 64 + threadIdx.x] *= 2; }
