// Softmax of one vector in one thread block: cupyengine check softmax.cu --reference reference.py
#include <cfloat>
#include <cuda_runtime.h>

constexpr int THREADS = 256;

template <bool MAX>
__device__ float block_reduce(float value) {
    __shared__ float partial[THREADS];
    partial[threadIdx.x] = value;
    __syncthreads();
    for (int stride = THREADS / 2; stride > 0; stride /= 2) {
        if (threadIdx.x < stride) {
            float a = partial[threadIdx.x], b = partial[threadIdx.x + stride];
            partial[threadIdx.x] = MAX ? fmaxf(a, b) : a + b;
        }
        __syncthreads();
    }
    return partial[0];
}

__global__ void softmax(const float* input, float* output, int N) {
    float largest = -FLT_MAX, total = 0.0f;
    for (int i = threadIdx.x; i < N; i += THREADS) largest = fmaxf(largest, input[i]);
    largest = block_reduce<true>(largest);
    for (int i = threadIdx.x; i < N; i += THREADS) total += expf(input[i] - largest);
    total = block_reduce<false>(total);
    for (int i = threadIdx.x; i < N; i += THREADS) output[i] = expf(input[i] - largest) / total;
}

extern "C" void solve(const float* input, float* output, int N) {
    softmax<<<1, THREADS>>>(input, output, N);
    cudaDeviceSynchronize();
}
