// The storage type, chosen with -DDTYPE=..., and its conversions. Arithmetic is always in float.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#ifdef DTYPE
using scalar_t = DTYPE;
#endif

__device__ __forceinline__ float to_float(float x) { return x; }
__device__ __forceinline__ float to_float(__half x) { return __half2float(x); }
__device__ __forceinline__ float to_float(__nv_bfloat16 x) { return __bfloat162float(x); }

template <class T>
__device__ __forceinline__ T from_float(float x) { return x; }
template <>
__device__ __forceinline__ __half from_float<__half>(float x) { return __float2half_rn(x); }
template <>
__device__ __forceinline__ __nv_bfloat16 from_float<__nv_bfloat16>(float x) { return __float2bfloat16_rn(x); }

// Two floats rounded into one register, `low` first in memory.
template <class T>
__device__ __forceinline__ unsigned pack_pair(float low, float high);
template <>
__device__ __forceinline__ unsigned pack_pair<__half>(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return *reinterpret_cast<const unsigned*>(&pair);
}
template <>
__device__ __forceinline__ unsigned pack_pair<__nv_bfloat16>(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return *reinterpret_cast<const unsigned*>(&pair);
}

// N elements that move in one access, of 16 bytes at most. The address must be aligned to that size.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

template <int N, class T>
__device__ __forceinline__ void load_floats(float (&out)[N], const T* address) {
  const Pack<T, N> pack = *reinterpret_cast<const Pack<T, N>*>(address);
#pragma unroll
  for (int i = 0; i < N; ++i) out[i] = to_float(pack.at[i]);
}

template <int N, class T>
__device__ __forceinline__ void store_floats(T* address, const float (&values)[N]) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.at[i] = from_float<T>(values[i]);
  *reinterpret_cast<Pack<T, N>*>(address) = pack;
}
