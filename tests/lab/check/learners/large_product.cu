// A tiled product of two square matrices, with its own check on the host. The side is its argument.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int TILE = 16;
__device__ unsigned finished;

__global__ void product(const float* a, const float* b, float* c, int n) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, col = blockIdx.x * TILE + x;
  float sum = 0;
  for (int first = 0; first < n; first += TILE) {
    left[y][x] = a[row * n + first + x];
    right[y][x] = b[(first + y) * n + col];
    __syncthreads();
    for (int k = 0; k < TILE; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();  // before the tiles are filled again
  }
  c[row * n + col] = sum;
  atomicAdd(&finished, 1);
}

int main(int argc, char** argv) {
  const int n = argc > 1 ? atoi(argv[1]) : 32;
  const size_t bytes = sizeof(float) * n * n;
  std::vector<float> a(n * n), b(n * n), c(n * n);
  for (int i = 0; i < n * n; ++i) a[i] = rand() % 7, b[i] = rand() % 5;
  float *on_a, *on_b, *on_c;
  cudaMalloc(&on_a, bytes), cudaMalloc(&on_b, bytes), cudaMalloc(&on_c, bytes);
  cudaMemcpy(on_a, a.data(), bytes, cudaMemcpyHostToDevice);
  cudaMemcpy(on_b, b.data(), bytes, cudaMemcpyHostToDevice);
  product<<<dim3(n / TILE, n / TILE), dim3(TILE, TILE)>>>(on_a, on_b, on_c, n);
  cudaMemcpy(c.data(), on_c, bytes, cudaMemcpyDeviceToHost);
  int threads;
  cudaMemcpyFromSymbol(&threads, finished, sizeof threads);
  for (int row = 0; row < n; ++row) {
    for (int col = 0; col < n; ++col) {
      float sum = 0;
      for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + col];
      if (sum != c[row * n + col]) return 1;
    }
  }
  puts(threads == n * n ? "correct" : "wrong");
  return threads != n * n;
}
