#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
using namespace std;

string verdict = "correct";

struct Point {
  float x, y;
  __host__ __device__ float length() const { return sqrtf(x * x + y * y); }
  void print() const { cout << x << ", " << y << endl; }
};

struct Timer {
  chrono::steady_clock::time_point start = chrono::steady_clock::now();
};

__device__ Point operator*(Point p, float by) { return {p.x * by, p.y * by}; }

__global__ void lengths(int n, const Point *points, float *out, int *any_long) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    out[i] = min((points[i] * 2).length(), INFINITY);
    if (out[i] > 100) *any_long = 1;  // many threads store the same value
  }
}

int main(void) {
  Timer timer;
  int n = 3000, *any_long;
  Point *points;
  float *out;
  cudaMallocManaged(&points, n * sizeof(Point));
  cudaMallocManaged(&out, n * sizeof(float));
  cudaMallocManaged(&any_long, sizeof(int));
  for (int i = 0; i < n; i++) points[i] = {3.0f * (i % 50), 4.0f * (i % 50)};
  *any_long = 0;

  lengths<<<4, 96>>>(n, points, out, any_long);
  cudaDeviceSynchronize();

  float worst = 0;
  for (int i = 0; i < n; i++) worst = max(worst, fabs(out[i] - 10 * (i % 50)));
  if (worst > 1e-3f || !*any_long) return 1;
  cout << verdict << endl;
  cudaFree(points);
  cudaFree(out);
}
