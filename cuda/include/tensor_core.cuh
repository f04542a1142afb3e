// Tensor-core products and asynchronous copies that work on every supported card. sm_75 has no
// m16n8k16 and no cp.async, so there they become two m16n8k8 and a plain copy, in fp16 only.
#pragma once

#include "dtypes.cuh"
#include "ptx.cuh"

// c (16 by 8) += a (16 by 16) times b (16 by 8). With g = lane / 4 and t = 2 * (lane % 4), a lane has
//   a: rows g, g + 8, g, g + 8 at columns t, t, t + 8, t + 8, each with the column after it
//   b: column g at rows t and t + 8, each with the row after it
//   c: (g, t), (g, t + 1), (g + 8, t), (g + 8, t + 1)
template <class T>
__device__ __forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

template <>
__device__ __forceinline__ void mma<__half>(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  ptx::mma_m16n8k16_fp16(c, a, b0, b1);
#else
  ptx::mma_m16n8k8_fp16(c, a[0], a[1], b0);
  ptx::mma_m16n8k8_fp16(c, a[2], a[3], b1);
#endif
}

#if __CUDA_ARCH__ >= 800
template <>
__device__ __forceinline__ void mma<__nv_bfloat16>(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  ptx::mma_m16n8k16_bf16(c, a, b0, b1);
}
#endif

// Starts a copy of 16 bytes to shared memory. Unless `wanted`, it writes zeros and reads nothing.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_16(shared, global, wanted ? 16 : 0);
#else
  uint4 value = make_uint4(0, 0, 0, 0);
  if (wanted) value = *static_cast<const uint4*>(global);
  *static_cast<uint4*>(shared) = value;
#endif
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_commit();
#endif
}

// Waits for all but the last PENDING groups of this thread. Other threads need a barrier as well.
template <int PENDING>
__device__ __forceinline__ void wait_copies() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait<PENDING>();
#endif
}
