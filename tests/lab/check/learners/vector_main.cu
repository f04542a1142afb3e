// Convolution with a mask in the middle, as in a textbook's chapter on it.
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <vector>

#include <cuda_runtime.h>

#define CUDA_CHECK(call)                                                              \
  do {                                                                                \
    cudaError_t status = (call);                                                      \
    if (status != cudaSuccess) {                                                      \
      std::cerr << __FILE__ << ":" << __LINE__ << " " << cudaGetErrorString(status); \
      std::exit(EXIT_FAILURE);                                                        \
    }                                                                                 \
  } while (0)

const int N = 1000;
const int MASK = 7;

__global__ void convolution_1d(const float *in, const float *mask, float *out, int n, int width) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float value = 0;
  for (int j = 0; j < width; ++j) {
    int at = i - width / 2 + j;
    if (at >= 0 && at < n) value += in[at] * mask[j];
  }
  out[i] = value;
}

std::vector<float> on_host(const std::vector<float> &in, const std::vector<float> &mask) {
  std::vector<float> out(in.size());
  for (int i = 0; i < N; ++i)
    for (int j = 0; j < MASK; ++j)
      if (int at = i - MASK / 2 + j; at >= 0 && at < N) out[i] += in[at] * mask[j];
  return out;
}

int main() {
  std::vector<float> in(N), mask(MASK), out(N);
  for (auto &x : in) x = rand() % 100;
  for (auto &x : mask) x = rand() % 10;

  float *d_in, *d_mask, *d_out;
  CUDA_CHECK(cudaMalloc(&d_in, N * sizeof(float)));
  CUDA_CHECK(cudaMalloc((void **)&d_mask, MASK * sizeof(float)));
  CUDA_CHECK(cudaMalloc(&d_out, N * sizeof(float)));
  CUDA_CHECK(cudaMemcpy(d_in, in.data(), N * sizeof(float), cudaMemcpyHostToDevice));
  CUDA_CHECK(cudaMemcpy(d_mask, mask.data(), MASK * sizeof(float), cudaMemcpyHostToDevice));

  cudaEvent_t start, stop;
  CUDA_CHECK(cudaEventCreate(&start));
  CUDA_CHECK(cudaEventCreate(&stop));
  CUDA_CHECK(cudaEventRecord(start));
  convolution_1d<<<(N + 255) / 256, 256>>>(d_in, d_mask, d_out, N, MASK);
  CUDA_CHECK(cudaGetLastError());
  CUDA_CHECK(cudaEventRecord(stop));
  CUDA_CHECK(cudaEventSynchronize(stop));
  float ms;
  CUDA_CHECK(cudaEventElapsedTime(&ms, start, stop));
  CUDA_CHECK(cudaMemcpy(out.data(), d_out, N * sizeof(float), cudaMemcpyDeviceToHost));

  CUDA_CHECK(cudaFree(d_in));
  CUDA_CHECK(cudaFree(d_mask));
  CUDA_CHECK(cudaFree(d_out));
  if (out != on_host(in, mask)) return 1;
  std::cout << "correct, in " << ms << " ms" << std::endl;
}
