// The host twin of each wrapper in include/ptx.cuh. As there, a card has only its own instructions.
#pragma once

#include "abi.h"

namespace ptx {

inline float exp2(float x) { return exp2f(x); }

inline long long globaltimer() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

inline void ldmatrix_x4(unsigned (&out)[4], const void* row) { emu_ldmatrix(false, out, row); }
inline void ldmatrix_x4_trans(unsigned (&out)[4], const void* row) { emu_ldmatrix(true, out, row); }

inline void mma_m16n8k8_fp16(float (&c)[4], unsigned a0, unsigned a1, unsigned b) { emu_mma_k8_fp16(c, a0, a1, b); }

#if __CUDA_ARCH__ >= 800

inline void mma_m16n8k16_fp16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  emu_mma_k16_fp16(c, a, b0, b1);
}

inline void mma_m16n8k16_bf16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  emu_mma_k16_bf16(c, a, b0, b1);
}

inline void cp_async_16(void* shared, const void* global, int source_bytes) {
  emu_cp_async(shared, global, source_bytes);
}

inline void cp_async_commit() { emu_cp_async_commit(); }

template <int PENDING>
void cp_async_wait() {
  emu_cp_async_wait(PENDING);
}

#endif

}  // namespace ptx
