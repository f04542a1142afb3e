// A tiny kernel for each PTX wrapper. Each lane passes its own registers in and out.
#include "tensor_core.cuh"

extern "C" __global__ void probe_mma(const unsigned* a, const unsigned* b, float* c) {
  const unsigned *own_a = a + 4 * threadIdx.x, *own_b = b + 2 * threadIdx.x;
  float* own_c = c + 4 * threadIdx.x;
  const unsigned fragment[4] = {own_a[0], own_a[1], own_a[2], own_a[3]};
  float sum[4] = {own_c[0], own_c[1], own_c[2], own_c[3]};
#if HALF_K
  ptx::mma_m16n8k8_fp16(sum, fragment[0], fragment[1], own_b[0]);
#else
  mma<scalar_t>(sum, fragment, own_b[0], own_b[1]);
#endif
  for (int i = 0; i < 4; ++i) own_c[i] = sum[i];
}

// Lane l points at row order[l] of 32 rows of 8 elements.
extern "C" __global__ void probe_ldmatrix(const uint4* rows, const int* order, unsigned* out, bool transpose) {
  __shared__ uint4 tile[32];
  tile[threadIdx.x] = rows[threadIdx.x];
  __syncwarp();
  unsigned fragment[4];
  transpose ? ptx::ldmatrix_x4_trans(fragment, tile + order[threadIdx.x]) : ptx::ldmatrix_x4(fragment, tile + order[threadIdx.x]);
  for (int i = 0; i < 4; ++i) out[4 * threadIdx.x + i] = fragment[i];
}

// Two groups of copies. Odd lanes ask for zeros in the second. IN_FLIGHT groups may still be on their way
// when the first is read, and all have been waited for when the second is.
extern "C" __global__ void probe_copy(const float4* source, float4* out) {
  __shared__ float4 tile[2][32];
  copy_async(&tile[0][threadIdx.x], source + threadIdx.x);
  commit_copies();
  copy_async(&tile[1][threadIdx.x], source + 32 + threadIdx.x, threadIdx.x % 2 == 0);
  commit_copies();
  wait_copies<IN_FLIGHT>();
  __syncwarp();
  out[threadIdx.x] = tile[0][31 - threadIdx.x];
  __syncwarp();
  wait_copies<0>();
  __syncwarp();
  out[32 + threadIdx.x] = tile[1][31 - threadIdx.x];
}

extern "C" __global__ void probe_exp2(float* values) { values[threadIdx.x] = ptx::exp2(values[threadIdx.x]); }

extern "C" __global__ void probe_rounding(const float* values, scalar_t* rounded, unsigned* packed, float* widened) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  rounded[i] = from_float<scalar_t>(values[i]);
  widened[i] = to_float(rounded[i]);
  packed[i] = pack_pair<scalar_t>(values[i], 1.0f);
}

extern "C" __global__ void probe_warp(int* out) {
  const int lane = threadIdx.x;
  out[lane] = __shfl_sync(0xffffffff, lane, 11, 8);
  out[32 + lane] = __shfl_up_sync(0xffffffff, lane, 3, 16);
  out[64 + lane] = __shfl_down_sync(0xffffffff, lane, 3, 16);
  out[96 + lane] = __shfl_xor_sync(0xffffffff, lane, 5);
  out[128 + lane] = __ballot_sync(0xffffffff, lane % 8 == 1);
  out[160 + lane] = __syncthreads_count(lane < 7);
}
