// Saved by an editor on Windows: CRLF, and spaces inside the launch's brackets.
#include "cuda_runtime.h"
#include "device_launch_parameters.h"

#include <stdio.h>

#define RADIUS 2
#define BLOCK 64
#define CHECK(call) \
	if ((call) != cudaSuccess) { \
		fprintf(stderr, "failed: %s\n", #call); \
		return 1; \
	}

__constant__ int weights[2 * RADIUS + 1];

__global__ void stencil(const int* in, int* out)
{
	__shared__ int temp[BLOCK + 2 * RADIUS];
	int global = blockIdx.x * BLOCK + threadIdx.x, local = threadIdx.x + RADIUS;
	temp[local] = in[global];
	if (threadIdx.x < RADIUS) {
		temp[local - RADIUS] = in[global - RADIUS];
		temp[local + BLOCK] = in[global + BLOCK];
	}
	__syncthreads();
	int result = 0;
	for (int offset = -RADIUS; offset <= RADIUS; offset++)
		result += weights[offset + RADIUS] * temp[local + offset];
	out[global] = result;
}

int main()
{
	const int n = 4 * BLOCK, mask[] = { 1, 2, 3, 2, 1 };
	int in[n + 2 * RADIUS], out[n], * dev_in = 0, * dev_out = 0;
	for (int i = 0; i < n + 2 * RADIUS; i++) in[i] = i;
	CHECK(cudaSetDevice(0));
	CHECK(cudaMalloc((void**)&dev_in, sizeof(in)));
	CHECK(cudaMalloc((void**)&dev_out, sizeof(out)));
	CHECK(cudaMemcpy(dev_in, in, sizeof(in), cudaMemcpyHostToDevice));
	CHECK(cudaMemcpyToSymbol(weights, mask, sizeof(mask)));
	stencil << <n / BLOCK, BLOCK >> > (dev_in + RADIUS, dev_out);
	CHECK(cudaMemcpy(out, dev_out, sizeof(out), cudaMemcpyDeviceToHost));
	for (int i = 0; i < n; i++)
		if (out[i] != 9 * (i + RADIUS)) return 1;
	CHECK(cudaDeviceReset());
	printf("correct\n");
	return 0;
}
