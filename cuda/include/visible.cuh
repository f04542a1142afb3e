// Which keys a query sees, for kernels that declare the features `sinks` and `missing_blocks`.
#pragma once

#include "paged.cuh"

// AttentionSpec.defines has these only where the spec needs the feature.
#ifndef SINKS
#define SINKS 0
#endif
#ifndef MISSING_BLOCKS
#define MISSING_BLOCKS 0
#endif
#ifndef BLOCK_SCORES
#define BLOCK_SCORES 0
#endif

// The first key from `key` on that is not between the sinks and the window of a query at `position`.
__device__ __forceinline__ int next_visible(int position, int key) {
  return SINKS && key < SINKS ? key : max(key, first_visible(position));
}

// Whether this entry of a block table stands for a block that was dropped.
__device__ __forceinline__ bool is_missing(int block) { return MISSING_BLOCKS && block < 0; }

// A walk over a query's sinks and then its window, as one run of steps from `start` up to the
// sequence's length. In the window a step is its key, and the sinks take the steps just before it.
// Both parts are rounded to whole slabs of 16 keys, so some of the keys visited still need a mask.
struct KeyWalk {
  static constexpr int SINK_STEPS = (SINKS + 15) / 16 * 16;
  int start;

  __device__ __forceinline__ explicit KeyWalk(int position)
      : start(max(first_visible(position) - SINK_STEPS, 0) / 16 * 16) {}

  __device__ __forceinline__ int key(int step) const { return SINKS && step < start + SINK_STEPS ? step - start : step; }
};
