template <int TAPS>
__global__ void unrolled(const float* x, const float* taps, float* out, int signals, int length) {
  const int out_length = length - TAPS + 1;
  const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x, signal = index / out_length;
  if (signal >= signals) return;
  x += signal * length + index % out_length;
  float sum = 0;
#pragma unroll
  for (int k = 0; k < TAPS; ++k) sum += taps[k] * x[k];
  out[index] = sum;
}
