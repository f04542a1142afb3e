// Small kernels with one fault each, or with none but close to one. A comment marks the line to be named.
#include "tensor_core.cuh"

__constant__ float table[8];

__global__ void past_the_end(float* x) { x[threadIdx.x + 33] = 1; }  // past_the_end
__global__ void before_the_start(float* x) { x[0] = x[int(threadIdx.x) - 1]; }  // before_the_start
__global__ void null_pointer(float* x) { x[threadIdx.x] = *(float*)(size_t(blockIdx.y) + 8); }  // null_pointer
__global__ void misaligned(float* x) { x[0] = ((float4*)(x + 2))->w; }  // misaligned
__global__ void past_a_constant(float* x) { x[threadIdx.x] = *(&table[0] + threadIdx.x); }  // past_a_constant
__global__ void blocks_race(float* x) { x[threadIdx.x] = blockIdx.x; }  // blocks_race
__global__ void divides(float* x) { x[threadIdx.x] = 7 / int(threadIdx.x); }  // divides
__global__ void asserts(float* x) { assert(threadIdx.x != 9); }  // asserts

__global__ void spins(float* x) {
  for (unsigned i = threadIdx.x; i != 1; i += 2) x[0] = 1;  // spins
}

__global__ void past_a_local(float* x) {
  float sums[4] = {};
  sums[threadIdx.x] = 1;  // past_a_local
  x[threadIdx.x] = sums[1];
}

__global__ void past_shared(float* x) {
  __shared__ float first[32], second[32];
  float* pointer = first;
  second[threadIdx.x % 32] = 0;
  pointer[threadIdx.x] = 1;  // past_shared
  __syncthreads();
  x[0] = first[blockIdx.x] + second[blockIdx.x];
}

__global__ void unwritten_shared(float* x) {
  __shared__ float tile[64];
  if (threadIdx.x != 40 || blockIdx.x == 0) tile[threadIdx.x] = 1;
  __syncthreads();
  if (blockIdx.x) x[threadIdx.x] = tile[63 - threadIdx.x];  // unwritten_shared
}

__global__ void warps_race(float* x) {
  __shared__ float tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncwarp();
  if (blockIdx.x == 0 && threadIdx.x >= 32) x[threadIdx.x] = tile[threadIdx.x - 32];  // warps_race
}

__global__ void one_of_many_readers_writes(float* x) {
  __shared__ float value;
  if (threadIdx.x == 0) value = 1;
  __syncthreads();
  const float seen = value;
  if (blockIdx.x == 0) x[threadIdx.x] = seen;
  __syncwarp();
  if (threadIdx.x == 63) value = 2;  // one_of_many_readers_writes
}

__global__ void atomic_without_a_fence(float* x) {
  if (threadIdx.x) return;
  x[1 + blockIdx.x] = 1;
  if (atomicAdd(x, 1.0f) == 1) x[3] = x[1];  // atomic_without_a_fence
}

__global__ void two_barriers(float* x) {
  if (threadIdx.x < 32) {
    __syncthreads();  // two_barriers
  } else {
    __syncthreads();
  }
}

__global__ void lonely_shuffle(float* x) {
  if (threadIdx.x < 16) x[threadIdx.x] = __shfl_down_sync(0xffffffff, 1.0f, 8);  // lonely_shuffle
  __syncthreads();
}

__global__ void shuffle_after_return(float* x) {
  if (threadIdx.x >= 20) return;
  x[threadIdx.x] = __shfl_down_sync(0xffffffff, 1.0f, 8);  // shuffle_after_return
}

__global__ void waits_too_little(float* x) {
  __shared__ __align__(16) float tile[64][4];
  copy_async(tile[threadIdx.x], x);
  commit_copies();
  wait_copies<1>();
  if (tile[threadIdx.x][0] == 5) printf("five");  // waits_too_little
}

__global__ void sound(float* x) {
  __shared__ __half halves[64];
  __shared__ int flag;
  const int t = threadIdx.x;
  halves[t] = t;  // neighbours share a word, but no byte
  flag = 1;       // all write the same
  const unsigned half_warp = t % 32 < 16 ? 0x0000ffff : 0xffff0000;
  __syncwarp(half_warp);
  x[2 + blockIdx.x * 2 + t / 32] = 0;
  __syncthreads();
  atomicAdd(x + 2 + blockIdx.x * 2 + t / 32, __half2float(halves[t ^ 1]) * flag);
  __threadfence();
  __syncthreads();
  if (t == 0 && atomicAdd(x, 1.0f) == 1) x[1] = x[2] + x[3] + x[4] + x[5];
}

__global__ void half_warps(float* x) {
  __shared__ float tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncwarp(threadIdx.x % 32 < 16 ? 0x0000ffff : 0xffff0000);
  if (blockIdx.x == 0) x[threadIdx.x] = tile[threadIdx.x ^ 1];
  if (blockIdx.x == 1 && threadIdx.x == 20) x[0] = tile[4];  // half_warps
}

template <class T>
__global__ void strided(const T* x, T* out, int global_stride, int shared_stride) {
  __shared__ T tile[32 * 33];
  tile[threadIdx.x * shared_stride] = x[threadIdx.x * global_stride];  // strided
  __syncwarp();
  out[threadIdx.x] = tile[0];
}

__global__ void intrinsics(int* out) {
  const int lane = threadIdx.x;
  const int values[] = {
      int(__match_any_sync(0xffffffff, lane / 4)), __reduce_add_sync(0xffffffff, lane), __reduce_max_sync(0xffffffff, lane),
      int(__brev(6u) >> 28), int(__byte_perm(0x33221100, 0x77665544, 0x0527)), __dp4a(0x01ff0203, 0x04050607, 100),
      __mul24(-3, 0x1000005), int(__funnelshift_l(0x80000000, 1, 2)), __float2int_rd(-1.5f), int(100 * normcdff(1.0f)),
      __half2int_rn(hsqrt(__int2half_rn(49))), __hgt(__float2half(2), __hneg(__float2half(3))), int(cospif(1.0f))};
  if (lane == 5) {
    for (int i = 0; i < 13; ++i) out[i] = values[i];
  }
}
