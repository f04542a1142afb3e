// A three-dimensional grid, vector loads and half precision.
#include <cuda_fp16.h>
#include <cstdio>
#include <vector>

constexpr int X = 6, Y = 5, Z = 7;

__global__ void shrink(const float4 *in, half2 *out) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x < X && y < Y && z < Z) {
    float4 v = __ldg(&in[(z * Y + y) * X + x]);
    out[(z * Y + y) * X + x] = __hadd2(__floats2half2_rn(v.x, v.y), __floats2half2_rn(v.z, v.w));
  }
}

int main() {
  std::vector<float4> in;
  for (int i = 0; i < X * Y * Z; ++i) in.push_back(make_float4(i, 1, 2, -i));
  std::vector<half2> out(in.size());
  float4 *d_in;
  half2 *d_out;
  cudaMalloc(&d_in, in.size() * sizeof(float4));
  cudaMalloc(&d_out, out.size() * sizeof(half2));
  cudaMemcpy(d_in, in.data(), in.size() * sizeof(float4), cudaMemcpyHostToDevice);
  dim3 block(4, 2, 2), grid((X + 3) / 4, (Y + 1) / 2, (Z + 1) / 2);
  shrink<<<grid, block>>>(d_in, d_out);
  cudaMemcpy(out.data(), d_out, out.size() * sizeof(half2), cudaMemcpyDeviceToHost);
  for (int i = 0; i < X * Y * Z; ++i) {
    if (__half2float(out[i].x) != i + 2 || __half2float(out[i].y) != 1 - i) return 1;
  }
  std::printf("correct\n");
}
