// Orders logits as integers, so that an argmax is a max and a cut-off can be found digit by digit.
#pragma once

#include "dtypes.cuh"

// A larger float gives a larger key, and any NaN gives the largest.
__device__ __forceinline__ unsigned to_key(float value) {
  const unsigned bits = value == 0 ? 0 : __float_as_uint(value);  // -0 ties with 0
  return value != value ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}

__device__ __forceinline__ float from_key(unsigned key) { return __uint_as_float(key >> 31 ? key ^ 1u << 31 : ~key); }

// A value with its token. Of two equal values, the lower token ranks higher.
using Ranked = unsigned long long;

__device__ __forceinline__ Ranked ranked(float value, int token) { return Ranked(to_key(value)) << 32 | unsigned(~token); }
__device__ __forceinline__ float value_of(Ranked entry) { return from_key(entry >> 32); }
__device__ __forceinline__ int token_of(Ranked entry) { return ~int(entry); }

// Calls visit(token, logit) for this thread's share of a row, loading WIDTH logits at a time.
template <int WIDTH, class T, class Visit>
__device__ __forceinline__ void for_logits(const T* row, int size, Visit visit) {
#pragma unroll 4
  for (int first = threadIdx.x * WIDTH; first < size; first += blockDim.x * WIDTH) {
    float values[WIDTH];
    load_floats(values, row + first);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) visit(first + i, values[i]);
  }
}
