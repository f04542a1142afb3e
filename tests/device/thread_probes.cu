// Kernels whose thread blocks meet, for test_threads.py.

// Whether `flag` reached `value`. It gives up after several seconds.
__device__ bool wait_for(int* flag, int value) {
  for (int tries = 0; tries < 1 << 30; ++tries) {
    if (atomicAdd(flag, 0) >= value) return true;
  }
  return false;
}

// The first `together` thread blocks wait for each other, with their shared memory filled. The last to finish adds up.
extern "C" __global__ void gather(int* counters, float* total, int* partials, int* out, int together) {
  __shared__ int fixed[64];
  extern __shared__ int dynamic[];
  fixed[threadIdx.x] = dynamic[threadIdx.x] = blockIdx.x;
  if (threadIdx.x == 0 && blockIdx.x < together) atomicAdd(counters, 1), out[1 + blockIdx.x] = wait_for(counters, together);
  __syncthreads();
  for (int i = 0; i < 20; ++i) atomicAdd(total, 1.0f);
  if (threadIdx.x) return;
  partials[blockIdx.x] = fixed[63] + dynamic[63];
  __threadfence();
  if (atomicAdd(counters + 1, 1) != gridDim.x - 1) return;
  __threadfence();
  for (int block = 0; block < gridDim.x; ++block) out[0] += partials[block];
}

// Once the three blocks are on three workers, those from `first` on crash, last first. With `waits`, the others wait for ever.
extern "C" __global__ void crash(int* counters, int* nowhere, int first, bool waits) {
  atomicAdd(counters, 1), wait_for(counters, gridDim.x);
  if (blockIdx.x >= first) wait_for(counters + 1, gridDim.x - 1 - blockIdx.x), atomicAdd(counters + 1, 1), *nowhere = 1;
  while (waits) wait_for(counters, 100);
}

// Counts the thread blocks that saw all the others running.
extern "C" __global__ void meet(int* counters) {
  if (threadIdx.x == 0) atomicAdd(counters, 1), atomicAdd(counters + 1, wait_for(counters, gridDim.x));
}

__device__ __noinline__ int descend(int depth) {
  volatile int frame[64] = {depth};
  return depth ? descend(depth - 1) + frame[0] : 0;
}

// Once every thread block is on a worker, one of them recurses.
extern "C" __global__ void recurse(int* counters, int block, int depth) {
  atomicAdd(counters, 1), wait_for(counters, gridDim.x);
  if (blockIdx.x == block) counters[1] = descend(depth);
}

// One of two thread blocks prints for ever, and the other crashes.
extern "C" __global__ void chatter(int* counters, int* nowhere, int printer) {
  atomicAdd(counters, 1), wait_for(counters, gridDim.x);
  while (blockIdx.x == printer) printf("%65536d\n", printer);
  *nowhere = 1;
}
