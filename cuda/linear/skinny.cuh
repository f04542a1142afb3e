// What the two skinny GEMM kernels share: the order of the sum, and everything after it.
//
// Weights are the A operand of the mma, and rows of the batch its columns. A row's result must not depend
// on which kernel served it, so both add in the same order. K is cut into SLICES runs, each is summed by
// a chain of mmas, and the runs are added first to last. A dot product allows any order of K that both
// sides share, so in each step of 32 a lane takes 8 neighbours, which are one 16-byte load.
//
// With NORM, an RMSNorm is folded in: inputs are multiplied by its weights on their way to the mma, and
// the sum is divided by the row's root mean square at the end.
#pragma once

#include "activations.cuh"
#include "tensor_core.cuh"

constexpr int SLICES = 8;
constexpr int LINE = 64;  // elements in 128 bytes; a slice is whole lines
constexpr int SWIGLU = 1, GELU_TANH = 2, GEGLU_TANH = 3, GELU_ERF = 4;

__device__ __forceinline__ bool is_gated(int activation) { return activation == SWIGLU || activation == GEGLU_TANH; }

__device__ __forceinline__ int lines_per_slice(int k) { return (k + SLICES * LINE - 1) / (SLICES * LINE); }

// A step of 32: `top` and `bottom` are from weight rows lane / 4 and 8 + lane / 4.
__device__ __forceinline__ void multiply(float (&sums)[4], uint4 top, uint4 bottom, uint4 inputs) {
  const unsigned first[4] = {top.x, bottom.x, top.y, bottom.y}, second[4] = {top.z, bottom.z, top.w, bottom.w};
  mma<scalar_t>(sums, first, inputs.x, inputs.y);
  mma<scalar_t>(sums, second, inputs.z, inputs.w);
}

// The sums of squares of 8 rows are the diagonal of their product with themselves.
struct Squares {
  float products[4] = {};

  __device__ __forceinline__ void add(uint4 inputs) { multiply(products, inputs, inputs, inputs); }
  // Whether this lane has the sum of row lane / 4.
  static __device__ __forceinline__ bool held() { return threadIdx.x % 32 / 8 == threadIdx.x % 4; }
  __device__ __forceinline__ float sum() const { return threadIdx.x / 4 % 2 ? products[1] : products[0]; }
};

template <class T>
struct PairOf { using type = __half2; };
template <>
struct PairOf<__nv_bfloat16> { using type = __nv_bfloat162; };

__device__ __forceinline__ unsigned times(unsigned a, unsigned b) {
  using Pair = typename PairOf<scalar_t>::type;
  const Pair product = __hmul2(*reinterpret_cast<const Pair*>(&a), *reinterpret_cast<const Pair*>(&b));
  return *reinterpret_cast<const unsigned*>(&product);
}

__device__ __forceinline__ uint4 times(uint4 a, uint4 b) {
  return make_uint4(times(a.x, b.x), times(a.y, b.y), times(a.z, b.z), times(a.w, b.w));
}

// A thread block's weight rows. With a gate, each 16 of them are 8 gate rows, then their 8 up rows.
template <int SIZE>
struct WeightTile {
  int index, out_size;
  bool gated;

  __device__ __forceinline__ int outputs() const { return gated ? SIZE / 2 : SIZE; }
  // The row of the tile that holds one of its outputs, or that output's gate.
  __device__ __forceinline__ int row_of(int output) const { return gated ? output / 8 * 16 + output % 8 : output; }

  // The row of the whole weight, or -1 past its end.
  __device__ __forceinline__ int weight_row(int row) const {
    const int feature = index * outputs() + (gated ? row / 16 * 8 + row % 8 : row);
    return feature >= out_size ? -1 : feature + (gated && row % 16 >= 8 ? out_size : 0);
  }
};

// Finishes one feature of the output. Each rounding is spelled out, so that both kernels make the same.
struct Epilogue {
  const scalar_t* residual;
  scalar_t* out;
  int feature, out_size, activation;
  float inverse_k, eps, gain;
  scalar_t bias = from_float<scalar_t>(0.0f), up_bias = bias;

  __device__ __forceinline__ void fetch_bias(const scalar_t* biases) {
    if (biases) bias = biases[feature];
    if (biases && is_gated(activation)) up_bias = biases[out_size + feature];
  }

  __device__ __forceinline__ scalar_t fetch_residual(int64_t row) const {
    return residual ? residual[row * out_size + feature] : from_float<scalar_t>(0.0f);
  }

  __device__ __forceinline__ void store(int64_t row, float sum, float up, float squares, scalar_t addend) const {
    const float scale = NORM ? __fmul_rn(gain, rsqrtf(fmaf(squares, inverse_k, eps))) : 1.0f;
    float value = fmaf(sum, scale, to_float(bias)), factor = 1.0f;
    if (is_gated(activation)) factor = fmaf(up, scale, to_float(up_bias));
    if (activation == SWIGLU) value = silu(value);
    if (activation == GELU_TANH || activation == GEGLU_TANH) value = gelu_tanh(value);
    if (activation == GELU_ERF) value = gelu_erf(value);
    out[row * out_size + feature] = from_float<scalar_t>(fmaf(value, factor, to_float(addend)));
  }
};
