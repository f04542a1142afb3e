// A sum in one launch: the last thread block to finish adds up the others' results.
#include <stdio.h>

#define LAUNCH(kernel, blocks, ...) \
  kernel<<<blocks, 32, 32 * sizeof(int)>>>(__VA_ARGS__)

__device__ unsigned int finished = 0;
__device__ int total;
extern __shared__ int scratch[];

__global__ void sum_of_ranks(int *partial) {
  __shared__ bool is_last;
  scratch[threadIdx.x] = blockIdx.x * blockDim.x + threadIdx.x;
  for (int stride = 16; stride > 0; stride /= 2) {
    __syncwarp();
    if (threadIdx.x < stride) scratch[threadIdx.x] += scratch[threadIdx.x + stride];
  }
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = scratch[0];
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) atomicAdd(&total, partial[threadIdx.x]);
}

int main() {
  int *partial, result;
  cudaMalloc(&partial, 10 * sizeof(int));
  LAUNCH(sum_of_ranks, 10, partial);
  cudaMemcpyFromSymbol(&result, total, sizeof(int));
  if (result != 320 * 319 / 2) return 1;
  printf("correct\n");
}
