#include <cstdint>
#include <iostream>
#include <limits>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace lab {
namespace detail {

template <typename T>
__device__ __forceinline__ T warpSum(T value) {
  for (int offset = warpSize / 2; offset > 0; offset >>= 1) value += __shfl_down_sync(0xffffffff, value, offset);
  return value;
}

}  // namespace detail

template <typename T, int BLOCK>
__global__ void __launch_bounds__(BLOCK) sum(const T* __restrict__ in, T* total, std::size_t n) {
  __shared__ T partial[BLOCK / 32];
  T own = 0;
  for (std::size_t i = blockIdx.x * BLOCK + threadIdx.x; i < n; i += gridDim.x * BLOCK) own += in[i];
  own = detail::warpSum(own);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = own;
  __syncthreads();
  if (threadIdx.x < 32) {
    own = detail::warpSum(threadIdx.x < BLOCK / 32 ? partial[threadIdx.x] : T(0));
    if (threadIdx.x == 0) atomicAdd(total, own);
  }
}

template <typename T>
__global__ void clear(T* value) { *value = std::numeric_limits<T>::max() * 0; }

template <typename T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values) {
    if (cudaMalloc(&data_, values.size() * sizeof(T)) != cudaSuccess) throw std::runtime_error("no memory");
    cudaMemcpy(data_, values.data(), values.size() * sizeof(T), cudaMemcpyDefault);
  }
  ~DeviceArray() { cudaFree(data_); }
  T* get() const { return data_; }

 private:
  T* data_;
};

}  // namespace lab

template <typename T>
bool works(std::size_t n) {
  std::vector<T> values(n);
  std::iota(values.begin(), values.end(), T(1));
  auto in = std::make_shared<lab::DeviceArray<T>>(values), total = std::make_shared<lab::DeviceArray<T>>(std::vector<T>{7});
  lab::clear<<<1, 1>>>(total->get());
  lab::sum<T, 128><<<3, 128>>>(in->get(), total->get(), n);
  T result;
  cudaMemcpy(&result, total->get(), sizeof result, cudaMemcpyDeviceToHost);
  return result == T(n * (n + 1) / 2);
}

int main() {
  if (!works<float>(1'000) || !works<std::int32_t>(4'097)) return 1;
  std::cout << "correct\n";
}
