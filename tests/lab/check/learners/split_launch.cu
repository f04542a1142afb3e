/* Tiled matrix multiplication, in C style. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <cuda.h>

#define TILE_WIDTH 16

typedef struct {
    int width, height;
    float *elements;
} Matrix;

__global__ void matMul(const Matrix A, const Matrix B, Matrix C);

static Matrix onDevice(int width, int height, const float *values)
{
    Matrix m = {width, height, NULL};
    cudaMalloc((void **)&m.elements, width * height * sizeof(float));
    if (values) cudaMemcpy(m.elements, values, width * height * sizeof(float), cudaMemcpyHostToDevice);
    return m;
}

int main(int argc, char *argv[])
{
    int n = argc > 1 ? atoi(argv[1]) : 37;
    float *a = (float *)malloc(n * n * sizeof(float)), *c = (float *)malloc(n * n * sizeof(float));
    for (int i = 0; i < n * n; i++) a[i] = i % 7;
    Matrix A = onDevice(n, n, a), C = onDevice(n, n, NULL);

    matMul
        <<< dim3((n + TILE_WIDTH - 1) / TILE_WIDTH,
                 (n + TILE_WIDTH - 1) / TILE_WIDTH),  // the grid
            dim3(TILE_WIDTH, TILE_WIDTH) >>>
        (A,
         A,
         C);
    cudaMemcpy(c, C.elements, n * n * sizeof(float), cudaMemcpyDeviceToHost);

    for (int i = 0; i < n * n; i++) {
        float sum = 0;
        for (int k = 0; k < n; k++) sum += a[i / n * n + k] * a[k * n + i % n];
        assert(c[i] == sum);
    }
    puts("correct");
    return EXIT_SUCCESS;
}

__global__ void matMul(const Matrix A, const Matrix B, Matrix C)
{
    __shared__ float As[TILE_WIDTH][TILE_WIDTH];
    __shared__ float Bs[TILE_WIDTH][TILE_WIDTH];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE_WIDTH + ty, col = blockIdx.x * TILE_WIDTH + tx;
    float sum = 0;
    for (int k0 = 0; k0 < A.width; k0 += TILE_WIDTH) {
        As[ty][tx] = row < A.height && k0 + tx < A.width ? A.elements[row * A.width + k0 + tx] : 0;
        Bs[ty][tx] = k0 + ty < B.height && col < B.width ? B.elements[(k0 + ty) * B.width + col] : 0;
        __syncthreads();
        for (int k = 0; k < TILE_WIDTH; k++) sum += As[ty][k] * Bs[k][tx];
        __syncthreads();
    }
    if (row < C.height && col < C.width) C.elements[row * C.width + col] = sum;
}
