// A launch looks like kernel<<<grid, block>>>(arguments); größer geht's nicht.
#include <cstdio>
#include <cstring>

/* Not this one:
   fill<<<1, 4096>>>(host);
   __global__ void fill(double* out) { */
__global__ void fill(int *out, int *optional, int value = 3) {
  out[threadIdx.x] = optional ? *optional : value << 1;
  if (threadIdx.x == 0) printf("hello from <<<%d, %d>>>(thread 0)\n", gridDim.x, blockDim.x);
}

int main() {
  const char *text = "fill<<<1, 32>>>(out); // \" <<<";
  const char *raw = R"(fill<<<"1", 32>>>(out);)";
  int *out, host[32];
  cudaMalloc(&out, sizeof host);
  fill<<<1, 32>>>(out, nullptr);  // <<< here
  fill<<<1, 16>>>(out, 0, 4);
  fill<<<1, 8, 0, 0>>>(out, NULL, 5);
  cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
  if (strlen(text) != 30 || strlen(raw) != 23 || host[0] != 10 || host[8] != 8 || host[31] != 6) return 1;
  printf("correct\n");
}
