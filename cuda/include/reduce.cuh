// Reductions in a fixed order, so that results repeat. Every thread gets the result.
#pragma once

constexpr unsigned FULL_WARP = 0xffffffffu;

struct Sum {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const { return a + b; }
};

struct Max {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const { return max(a, b); }
};

// Over each aligned group of WIDTH lanes. The whole warp must call it.
template <int WIDTH = 32, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(FULL_WARP, value, distance));
  }
  return value;
}

// Over a one-dimensional thread block of whole warps. Every thread must call it; it is a barrier.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
  __shared__ T per_warp[32];
  value = warp_reduce(value, combine);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % 32 == 0) per_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = per_warp[0];
  for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, per_warp[warp]);
  return value;
}
