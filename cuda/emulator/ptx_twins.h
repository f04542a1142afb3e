// The host twin of each wrapper in include/ptx.cuh. As there, a card has only its own instructions.
#pragma once

#include "thread.h"

namespace ptx {

inline float exp2(float x) { return exp2f(x); }

inline long long globaltimer() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

EMU_INLINE void ldmatrix_x4(unsigned (&out)[4], const void* row) { emu::ldmatrix(false, out, row); }
EMU_INLINE void ldmatrix_x4_trans(unsigned (&out)[4], const void* row) { emu::ldmatrix(true, out, row); }

EMU_INLINE void mma_m16n8k8_fp16(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  const unsigned a[4] = {a0, a1};
  emu::mma(emu::Op::mma_k8_fp16, c, a, b, 0);
}

#if __CUDA_ARCH__ >= 800

EMU_INLINE void mma_m16n8k16_fp16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  emu::mma(emu::Op::mma_k16_fp16, c, a, b0, b1);
}

EMU_INLINE void mma_m16n8k16_bf16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  emu::mma(emu::Op::mma_k16_bf16, c, a, b0, b1);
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
