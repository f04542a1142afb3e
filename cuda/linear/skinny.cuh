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
#include "dependent_launch.cuh"
#include "skinny_weights.cuh"
#include "tensor_core.cuh"

constexpr int SLICES = 8;  // each of whole lines
constexpr int SWIGLU = 1, GELU_TANH = 2, GEGLU_TANH = 3, GELU_ERF = 4;

__device__ __forceinline__ bool is_gated(int activation) { return activation == SWIGLU || activation == GEGLU_TANH; }

__device__ __forceinline__ int lines_per_slice(int k) { return (lines_in(k) + SLICES - 1) / SLICES; }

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

// A thread block's weight rows. With a gate, each 16 of them are 8 gate rows, then their 8 up rows.
struct WeightTile {
  int index, outputs, out_size;
  bool gated;

  // Which of the tile's outputs a row of it goes into.
  __device__ __forceinline__ int output_of(int row) const { return gated ? row / 16 * 8 + row % 8 : row; }
  __device__ __forceinline__ bool is_up(int row) const { return gated && row % 16 >= 8; }
  __device__ __forceinline__ int feature(int output) const { return index * outputs + output; }
  __device__ __forceinline__ bool has(int output) const { return output < outputs && feature(output) < out_size; }

  // The row of the whole weight, or -1 if this one is spare.
  __device__ __forceinline__ int weight_row(int row) const {
    return has(output_of(row)) ? feature(output_of(row)) + (is_up(row) ? out_size : 0) : -1;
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
