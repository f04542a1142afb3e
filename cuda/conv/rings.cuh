// The layout of the convolution's state, for kernels built with ConvSpec.defines.
#pragma once

#include "activations.cuh"
#include "dtypes.cuh"

constexpr int HISTORY = TAPS - 1;                      // rows of a block's ring
constexpr int INPUT_SIZE = CHANNELS * (GATED ? 3 : 1);  // when gated, a row is b, c and x

// Where a position's row starts in [block, HISTORY, channel]. A pool can pass 2^31 elements.
__device__ __forceinline__ int64_t ring_offset(int block, int position) {
  return (int64_t(block) * HISTORY + unsigned(position) % HISTORY) * CHANNELS;
}

// One past the last position that a sequence of this length has in the block of `position`.
__device__ __forceinline__ int filled_until(int position, int length) {
  return min(int(unsigned(position) / BLOCK_SIZE + 1) * BLOCK_SIZE, length);
}

// Rounded as the ring would round it, so that a result cannot depend on where a chunk ends.
__device__ __forceinline__ scalar_t gate_input(scalar_t b, scalar_t x) {
  return from_float<scalar_t>(to_float(b) * to_float(x));
}
