// A thread block per output, whose threads share out the taps.
#include "solve.h"
#include <algorithm>

__global__ void conv(const float* input, const float* kernel, float* output, int kernel_size) {
    float sum = 0.0f;
    for (int k = threadIdx.x; k < kernel_size; k += blockDim.x) sum += input[blockIdx.x + k] * kernel[k];
    atomicAdd(&output[blockIdx.x], sum);
}

extern "C" void solve(const float* input, const float* kernel, float* output, int input_size, int kernel_size) {
    int output_size = input_size - kernel_size + 1;
    cudaMemset(output, 0, output_size * sizeof(float));
    conv<<<output_size, std::min(kernel_size, 32)>>>(input, kernel, output, kernel_size);
}
