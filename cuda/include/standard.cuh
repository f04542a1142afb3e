// The few names from `std` that turn up in kernels. It goes ahead of a file whose host includes were left out.
#pragma once

#ifdef __CUDACC_RTC__
namespace std {

using ::abs, ::ceil, ::cos, ::erf, ::exp, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::isinf, ::isnan, ::log, ::max, ::min;
using ::pow, ::round, ::sin, ::sqrt, ::tanh, ::printf;
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::ptrdiff_t, ::size_t;

template <class T>
struct numeric_limits;

template <>
struct numeric_limits<float> {
  __device__ static constexpr float max() { return FLT_MAX; }
  __device__ static constexpr float min() { return FLT_MIN; }
  __device__ static constexpr float lowest() { return -FLT_MAX; }
  __device__ static constexpr float epsilon() { return FLT_EPSILON; }
  __device__ static float infinity() { return INFINITY; }
};

template <>
struct numeric_limits<int> {
  __device__ static constexpr int max() { return INT_MAX; }
  __device__ static constexpr int min() { return INT_MIN; }
  __device__ static constexpr int lowest() { return INT_MIN; }
};

}  // namespace std
#else
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <limits>
#endif
