// Every lane of a warp reads the same tap at once, which is what constant memory is for.
#include <cuda_runtime.h>

#define MAX_KERNEL_SIZE 2047

__constant__ float taps[MAX_KERNEL_SIZE];

__global__ void convolve(const float* input, float* output, int output_size, int kernel_size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= output_size) return;
    float sum = 0.0f;
    for (int k = 0; k < kernel_size; k++) {
        sum += input[i + k] * taps[k];
    }
    output[i] = sum;
}

extern "C" void solve(const float* input, const float* kernel, float* output, int input_size, int kernel_size) {
    int output_size = input_size - kernel_size + 1;
    cudaMemcpyToSymbol(taps, kernel, kernel_size * sizeof(float), 0, cudaMemcpyDeviceToDevice);
    convolve<<<(output_size + 255) / 256, 256>>>(input, output, output_size, kernel_size);
}
