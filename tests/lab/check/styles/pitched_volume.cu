// needs: nvcc. A volume with pitched rows, which is cleared and copied back by the 3-D calls.
#include <vector>

__global__ void fill(cudaPitchedPtr volume, cudaExtent extent) {
  const int x = threadIdx.x, y = threadIdx.y, z = blockIdx.z;
  float* row = (float*)((char*)volume.ptr + (z * extent.height + y) * volume.pitch);
  row[x] += x + 10 * y + 100 * z;
}

int main() {
  const cudaExtent extent = make_cudaExtent(5 * sizeof(float), 4, 3);
  cudaPitchedPtr volume;
  cudaMalloc3D(&volume, extent);
  cudaMemset3D(volume, 0, extent);
  fill<<<dim3(1, 1, 3), dim3(5, 4)>>>(volume, extent);

  std::vector<float> host(60);
  cudaMemcpy3DParms copy = {0};
  copy.srcPtr = volume, copy.dstPtr = make_cudaPitchedPtr(host.data(), 20, 5, 4);
  copy.extent = extent, copy.kind = cudaMemcpyDeviceToHost;
  cudaMemcpy3D(&copy);
  return host[59] != 234;
}
