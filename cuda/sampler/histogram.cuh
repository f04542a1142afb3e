// Histograms of BINS bins, and the bin at which their running sum reaches a target.
#pragma once

#include "reduce.cuh"

using Mass = unsigned long long;  // a count, or a probability in fixed point: the order of additions cannot matter
constexpr int BINS = 1 << BIN_BITS;

// The thread block's own histogram, emptied. It is a barrier.
__device__ __forceinline__ Mass* empty_histogram() {
  __shared__ Mass bins[BINS];
  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) bins[bin] = 0;
  __syncthreads();
  return bins;
}

// In two halves, since only 32-bit additions are native in shared memory.
__device__ __forceinline__ void add_to_shared(Mass* bin, Mass mass) {
  unsigned* halves = reinterpret_cast<unsigned*>(bin);
  const unsigned low = unsigned(mass), high = unsigned(mass >> 32) + (atomicAdd(halves, low) > ~low);
  if (high) atomicAdd(halves + 1, high);
}

struct Boundary {
  int bin;
  Mass before, needed;  // what the bins ahead of it hold, and the target
};

// The first bin at which the running sum reaches needed_of(total), which must be from 1 to the total. Every thread
// must call it, and gets the result; it is a barrier.
template <class Needed>
__device__ __forceinline__ Boundary find_boundary(const Mass* bins, Needed needed_of) {
  __shared__ Mass per_warp[32];
  __shared__ Boundary found;
  const int count = BINS / blockDim.x, first = threadIdx.x * count;
  Mass own = 0;
  for (int i = 0; i < count; ++i) own += bins[first + i];
  Mass upto = own, total = 0;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Mass earlier = __shfl_up_sync(FULL_WARP, upto, distance);
    if (threadIdx.x % 32 >= distance) upto += earlier;
  }
  if (threadIdx.x % 32 == 31) per_warp[threadIdx.x / 32] = upto;
  __syncthreads();
#pragma unroll 1
  for (int warp = 0; warp < blockDim.x / 32; ++warp) {
    if (warp == threadIdx.x / 32) upto += total;
    total += per_warp[warp];
  }
  Boundary boundary = {first, upto - own, needed_of(total)};
  if (boundary.before < boundary.needed && boundary.needed <= upto) {
    while (boundary.before + bins[boundary.bin] < boundary.needed) boundary.before += bins[boundary.bin++];
    found = boundary;
  }
  __syncthreads();
  return found;
}
