// A tiny kernel for each family of instructions that is not arithmetic. Compile with one of the names defined.

#ifdef SPACES
__constant__ short table[4] = {-1, 20, 300};
__constant__ float given[2];
__device__ int numbers[3] = {7, 8, 9};
__device__ int* last = &numbers[2];

__device__ __noinline__ int sum(const int* generic, int count) { return count ? *generic + sum(generic + 1, count - 1) : 0; }

extern "C" __global__ void spaces(int* out, signed char small, double large) {
  __shared__ int fixed[4];
  extern __shared__ int sized[];
  const int t = threadIdx.x;
  int own[8];
  for (int i = 0; i < 8; ++i) own[(i + t) % 8] = 10 * i;
  fixed[t] = t + 1, sized[t] = 100 * t;
  __syncthreads();
  const int* const arrays[] = {own, fixed, sized, numbers};
  out[t] = sum(arrays[t], 3);
  out[4 + t] = table[t] + given[t % 2];
  out[8 + t] = __isLocal(arrays[t]) + 2 * __isShared(arrays[t]) + 4 * __isGlobal(arrays[t]);
  out[12 + t] = *last + small + large;
}
#endif

#ifdef CALLS
struct Pair {
  double first;
  char second;
};
__device__ __noinline__ Pair grow(Pair pair) { return {2 * pair.first, char(pair.second + 1)}; }
__device__ __noinline__ Pair shrink(Pair pair) { return {pair.first / 2, char(pair.second - 1)}; }
__device__ Pair (*choices[])(Pair) = {grow, shrink};

extern "C" __global__ void calls(int* out) {
  const Pair pair = choices[threadIdx.x](grow({out[threadIdx.x] * 1.0, 5}));
  out[threadIdx.x] = pair.first + 1000 * pair.second;
  if (threadIdx.x) printf("%s %c %5.2f %lld %#x 100%%\n", "text", 'c', pair.first, -(1ll << 40), 255);
}
#endif

#ifdef ATOMICS
#include <cuda_fp16.h>
extern "C" __global__ void atomics(int* words, unsigned long long* wide, float* sum, __half* halves) {
  __shared__ int lock, guarded;
  const int t = threadIdx.x;
  if (!t) lock = guarded = 0;
  __syncthreads();
  atomicAdd(words, t), atomicMin(words + 1, 5 - t), atomicXor(words + 2, t * t);
  atomicInc((unsigned*)words + 3, 9), atomicDec((unsigned*)words + 4, 9);
  atomicMax(wide, 1ull << t), atomicAdd(sum, 0.5f), atomicAdd((__half2*)halves, __floats2half2_rn(1, -2));
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence();
  ++*(volatile int*)&guarded;
  __threadfence();
  atomicExch(&lock, 0);
  __syncthreads();
  if (!t) words[5] = guarded;
}
#endif

#ifdef WARPS
extern "C" __global__ void warps(int* out) {
  const int lane = threadIdx.y * 8 + threadIdx.x;
  out += lane;
  out[0 * 32] = __shfl_sync(~0u, lane, 3, 8);
  out[1 * 32] = __shfl_up_sync(~0u, lane, 2, 16);
  out[2 * 32] = __shfl_down_sync(~0u, lane, 5, 8);
  out[3 * 32] = __shfl_xor_sync(~0u, lane, 9);
  out[4 * 32] = __ballot_sync(~0u, lane % 3 == 0);
  out[5 * 32] = __all_sync(~0u, lane) + 2 * __any_sync(~0u, lane) + 4 * __uni_sync(~0u, lane < 40);
  out[6 * 32] = __match_any_sync(~0u, lane / 4);
  int alike;
  out[7 * 32] = __match_all_sync(0xffffu << lane / 16 * 16, min(lane, 16), &alike);
  asm("{ .reg .pred p; .reg .b32 r; shfl.sync.down.b32 r|p, %1, 30, 31, -1; mov.u32 %0, %laneid; @!p mov.u32 %0, 99; }"
      : "=r"(out[8 * 32]) : "r"(lane));
#if __CUDA_ARCH__ >= 800
  out[9 * 32] = __reduce_add_sync(~0u, lane) + 1000 * __reduce_min_sync(~0u, 3 - lane);
#endif
}
#endif

#ifdef BARRIERS
// The second warp feeds the first, through named barriers that the third takes no part in.
extern "C" __global__ void barriers(int* out) {
  __shared__ int passed[32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (int round = 0; round < 3 && warp < 2; ++round) {
    if (warp == 1) {
      if (round) asm volatile("bar.sync 2, 64;" ::: "memory");  // it has been read
      passed[lane] = 100 * round + lane;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");  // it has been written
      out[lane] += passed[31 - lane];
      if (round < 2) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
  const int votes = __syncthreads_count(lane < 5) + 100 * __syncthreads_and(lane) + 1000 * __syncthreads_or(lane);
  if (threadIdx.x == 95) out[32] = votes;
}
#endif

#ifdef COPIES
extern "C" __global__ void copies(const int4* in, int4* out) {
  __shared__ int4 tile[4];
  const unsigned to = __cvta_generic_to_shared(tile);
  for (int i = 0; i < 4; ++i) tile[i] = {-1, -1, -1, -1};
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               "cp.async.ca.shared.global [%0 + 16], [%1 + 8], 8;"
               "cp.async.commit_group;"
               "cp.async.cg.shared.global [%0 + 32], [%1], 16, 12;"
               "{ .reg .pred skip; setp.ne.u32 skip, %0, 1; cp.async.cg.shared.global [%0 + 48], [%1], 16, skip; }"
               "cp.async.wait_all;" :: "r"(to), "l"(__cvta_generic_to_global(in)) : "memory");
  for (int i = 0; i < 4; ++i) out[i] = tile[i];
}
#endif

#ifdef MBARRIERS
__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ __forceinline__ void wait(const uint64_t& barrier, int parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.test_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
               :: "r"(address(&barrier)), "r"(parity) : "memory");
}

// The second warp copies rows in for the first.
extern "C" __global__ void mbarriers(const int* in, int* out) {
  __shared__ int row[32];
  __shared__ uint64_t full, empty;
  const int lane = threadIdx.x % 32;
  if (!threadIdx.x) {
    asm volatile("mbarrier.init.shared.b64 [%0], 32; mbarrier.init.shared.b64 [%1], 32;"
                 :: "r"(address(&full)), "r"(address(&empty)) : "memory");
  }
  __syncthreads();  // the barriers are ready
  for (int round = 0; round < 3; ++round) {
    if (threadIdx.x >= 32) {
      if (round) wait(empty, (round - 1) % 2);
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(address(row + lane)), "l"(in + 32 * round + lane) : "memory");
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(address(&full)) : "memory");
    } else {
      wait(full, round % 2);
      out[lane] += row[31 - lane];
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address(&empty)) : "memory");
    }
  }
}
#endif

#ifdef LIBRARIES
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/barrier>

namespace cg = cooperative_groups;

extern "C" __global__ void libraries(const int* in, int* out) {
  __shared__ int tile[128];
  __shared__ cg::block_tile_memory<128> scratch;
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const cg::thread_block block = cg::this_thread_block(scratch);
  const int t = block.thread_rank();
  if (!t) init(&barrier, block.size());
  block.sync();
  cuda::memcpy_async(block, tile, in, sizeof tile, barrier);
  barrier.arrive_and_wait();
  out[t] = cg::reduce(cg::tiled_partition<64>(block), tile[127 - t], cg::plus<int>());
  out[128 + t] = cg::inclusive_scan(cg::tiled_partition<8>(block), tile[t]);
}
#endif
