// A thread owns OUTPUTS neighbouring outputs, and slides a window of inputs through its registers, so
// one read of shared memory feeds OUTPUTS multiply-adds.
#include <cuda_runtime.h>

constexpr int THREADS = 128;
constexpr int OUTPUTS = 8;  // lanes read this many floats apart
constexpr int TILE = THREADS * OUTPUTS;

__constant__ float taps[2047];

__global__ void convolve(const float* input, float* output, int input_size, int kernel_size) {
    extern __shared__ float tile[];
    int first = blockIdx.x * TILE, own = threadIdx.x * OUTPUTS;
    for (int i = threadIdx.x; i < TILE + kernel_size - 1; i += THREADS) {
        tile[i] = first + i < input_size ? input[first + i] : 0.0f;
    }
    __syncthreads();

    float sums[OUTPUTS] = {}, window[OUTPUTS];
#pragma unroll
    for (int j = 1; j < OUTPUTS; j++) window[j] = tile[own + j - 1];
    for (int k = 0; k < kernel_size; k++) {
        float tap = taps[k], next = tile[own + k + OUTPUTS - 1];
#pragma unroll
        for (int j = 0; j < OUTPUTS; j++) {
            window[j] = j + 1 < OUTPUTS ? window[j + 1] : next;
            sums[j] += window[j] * tap;
        }
    }

    // Out through shared memory, so that a warp writes neighbours.
    __syncthreads();
#pragma unroll
    for (int j = 0; j < OUTPUTS; j++) tile[own + j] = sums[j];
    __syncthreads();
    for (int i = threadIdx.x; i < TILE && first + i < input_size - kernel_size + 1; i += THREADS) {
        output[first + i] = tile[i];
    }
}

extern "C" void solve(const float* input, const float* kernel, float* output, int input_size, int kernel_size) {
    int blocks = (input_size - kernel_size + TILE) / TILE;
    size_t shared = (TILE + kernel_size - 1) * sizeof(float);
    cudaMemcpyToSymbol(taps, kernel, kernel_size * sizeof(float), 0, cudaMemcpyDeviceToDevice);
    convolve<<<blocks, THREADS, shared>>>(input, output, input_size, kernel_size);
}
