// A private histogram per thread block, with the input sent in two streams from pinned memory.
#include <stdint.h>
#include <stdio.h>

enum { BINS = 16, SIZE = 5000 };

static void handleError(cudaError_t error, const char *file, int line) {
  if (error != cudaSuccess) {
    printf("%s in %s at line %d\n", cudaGetErrorName(error), file, line);
    exit(2);
  }
}
#define HANDLE_ERROR(error) (handleError(error, __FILE__, __LINE__))

__global__ void histogram(const uint8_t *data, uint32_t size, unsigned int *bins) {
  __shared__ unsigned int own[BINS];
  if (threadIdx.x < BINS) own[threadIdx.x] = 0;
  __syncthreads();
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
    atomicAdd(&own[data[i] % BINS], 1);
  }
  __syncthreads();
  if (threadIdx.x < BINS) atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

int main(int argc, const char **argv) {
  cudaDeviceProp prop;
  HANDLE_ERROR(cudaGetDeviceProperties(&prop, 0));
  if (cudaSetDevice(9) != cudaErrorInvalidDevice || cudaGetLastError() == cudaSuccess) return 1;
  HANDLE_ERROR(cudaGetLastError());

  uint8_t *data, *dev_data;
  unsigned int bins[BINS], *dev_bins;
  HANDLE_ERROR(cudaHostAlloc((void **)&data, SIZE, cudaHostAllocDefault));
  for (int i = 0; i < SIZE; i++) data[i] = i * i % 251;
  HANDLE_ERROR(cudaMalloc((void **)&dev_data, SIZE));
  HANDLE_ERROR(cudaMalloc((void **)&dev_bins, sizeof bins));
  HANDLE_ERROR(cudaMemset(dev_bins, 0, sizeof bins));

  cudaStream_t streams[2];
  for (int s = 0; s < 2; s++) {
    HANDLE_ERROR(cudaStreamCreate(&streams[s]));
    HANDLE_ERROR(cudaMemcpyAsync(dev_data + s * SIZE / 2, data + s * SIZE / 2, SIZE / 2, cudaMemcpyHostToDevice, streams[s]));
    histogram<<<prop.multiProcessorCount * 2, 64, 0, streams[s]>>>(dev_data + s * SIZE / 2, SIZE / 2, dev_bins);
  }
  HANDLE_ERROR(cudaMemcpy(bins, dev_bins, sizeof bins, cudaMemcpyDeviceToHost));

  for (int i = 0; i < SIZE; i++) bins[data[i] % BINS]--;
  for (int i = 0; i < BINS; i++) {
    if (bins[i]) return 1;
  }
  HANDLE_ERROR(cudaFreeHost(data));
  printf("correct\n");
  exit(0);
}
