// A thread block copies its inputs to shared memory once: its own, and a halo of kernel_size - 1 more.
#include <cuda_runtime.h>

constexpr int THREADS = 256;

__constant__ float taps[2047];

__global__ void convolve(const float* input, float* output, int input_size, int kernel_size) {
    extern __shared__ float tile[];
    int first = blockIdx.x * THREADS;
    for (int i = threadIdx.x; i < THREADS + kernel_size - 1; i += THREADS) {
        if (first + i < input_size) tile[i] = input[first + i];
    }
    __syncthreads();

    if (first + threadIdx.x < input_size - kernel_size + 1) {
        float sum = 0.0f;
        for (int k = 0; k < kernel_size; k++) {
            sum += tile[threadIdx.x + k] * taps[k];
        }
        output[first + threadIdx.x] = sum;
    }
}

extern "C" void solve(const float* input, const float* kernel, float* output, int input_size, int kernel_size) {
    int output_size = input_size - kernel_size + 1;
    int blocks = (output_size + THREADS - 1) / THREADS;
    size_t shared = (THREADS + kernel_size - 1) * sizeof(float);
    cudaMemcpyToSymbol(taps, kernel, kernel_size * sizeof(float), 0, cudaMemcpyDeviceToDevice);
    convolve<<<blocks, THREADS, shared>>>(input, output, input_size, kernel_size);
}
