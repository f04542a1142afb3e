// GEMM for up to ROWS rows, which is bound by reading the weights. Its one idea: they go straight from
// global memory into mma operands, once, with no staging.
//
// A thread block owns 16 weight rows, and each of its warps a slice of K.
#include "skinny.cuh"

constexpr int THREADS = 32 * SLICES;
constexpr int GROUPS = ROWS / 8;  // mma tiles across the batch
// Steps whose weights are loaded before any is used, and thread blocks on a multiprocessor. Registers
// limit both; together they keep 64 KiB or more in flight.
constexpr int DEPTH = NORM ? 4 : 8;
constexpr int RESIDENT = DEPTH * GROUPS > 8 ? 1 : 2;
constexpr int PITCH = 20;         // floats per row of partial sums, which spreads a warp over the banks
static_assert(ROWS % 8 == 0 && 16 * ROWS <= THREADS, "a thread finishes one output");

__device__ __forceinline__ uint4 load(const scalar_t* address, bool wanted) {
  return wanted ? *reinterpret_cast<const uint4*>(address) : make_uint4(0, 0, 0, 0);
}

// Marked as the first to evict, so that the weights do not push the inputs out of the caches.
__device__ __forceinline__ uint4 load_once(const scalar_t* address, bool wanted) {
  return wanted ? __ldcs(reinterpret_cast<const uint4*>(address)) : make_uint4(0, 0, 0, 0);
}

// A lane's way along its slice. Spare columns of the mma repeat the last row of the batch.
struct Walk {
  const scalar_t *tops, *bottoms, *scales;
  bool has_top, has_bottom;
  const scalar_t* inputs[GROUPS] = {};
  float sums[GROUPS][4] = {};
  Squares squares[GROUPS] = {};

  // Takes STEPS steps. What lies `left` or more ahead counts as zeros.
  template <int STEPS>
  __device__ __forceinline__ void advance(int left) {
    uint4 top[STEPS], bottom[STEPS];
#pragma unroll
    for (int s = 0; s < STEPS; ++s) {
      top[s] = load_once(tops + 32 * s, has_top && 32 * s < left);
      bottom[s] = load_once(bottoms + 32 * s, has_bottom && 32 * s < left);
    }
    __syncwarp();  // or the compiler puts some of those loads after the first mma, which waits for memory
#pragma unroll
    for (int s = 0; s < STEPS; ++s) {
      const uint4 scale = load(scales + 32 * s, NORM && 32 * s < left);
#pragma unroll
      for (int g = 0; g < GROUPS; ++g) {
        const uint4 input = load(inputs[g] + 32 * s, 32 * s < left);
        if (NORM) squares[g].add(input);
        multiply(sums[g], top[s], bottom[s], NORM ? times(input, scale) : input);
      }
    }
    tops += 32 * STEPS, bottoms += 32 * STEPS, scales += 32 * STEPS;
#pragma unroll
    for (int g = 0; g < GROUPS; ++g) inputs[g] += 32 * STEPS;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) skinny_stream(
    const scalar_t* __restrict__ x,            // [row, k]
    const scalar_t* __restrict__ weight,       // [n, k]
    const scalar_t* __restrict__ norm_weight,  // [k], divided by `gain`; with NORM
    const scalar_t* __restrict__ bias,         // [n], or null
    const scalar_t* residual,                  // [row, out_size], or null; may be `out`
    scalar_t* out,                             // [row, out_size]
    int rows, int k, int out_size, int activation, float inverse_k, float eps, float gain) {
  __shared__ float partial_sums[SLICES][ROWS][PITCH], partial_squares[SLICES][ROWS];
  const int slice = threadIdx.x / 32, lane = threadIdx.x % 32, column = 8 * (lane % 4);
  const WeightTile<16> tile = {int(blockIdx.x), out_size, is_gated(activation)};

  // What the end needs is asked for now, so that its latency hides behind the weights'.
  const int my_row = threadIdx.x / 16, output = threadIdx.x % 16;
  Epilogue epilogue = {residual, out, tile.index * tile.outputs() + output, out_size, activation, inverse_k, eps, gain};
  const bool finishes = my_row < rows && output < tile.outputs() && epilogue.feature < out_size;
  scalar_t addend = from_float<scalar_t>(0.0f);
  if (finishes) addend = epilogue.fetch_residual(my_row), epilogue.fetch_bias(bias);

  const int length = lines_per_slice(k) * LINE, first = slice * length + column;
  const int top_row = tile.weight_row(lane / 4), bottom_row = tile.weight_row(lane / 4 + 8);
  Walk walk = {weight + int64_t(top_row) * k + first, weight + int64_t(bottom_row) * k + first,
               norm_weight + first, top_row >= 0, bottom_row >= 0};
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) walk.inputs[g] = x + min(8 * g + lane / 4, rows - 1) * k + first;
  int left = min(length, k - slice * length);
#pragma unroll 1
  for (; left >= 32 * DEPTH; left -= 32 * DEPTH) walk.advance<DEPTH>(32 * DEPTH);
#pragma unroll 1
  for (; left > 0; left -= 32 * 4) walk.advance<4>(left - column);

#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      partial_sums[slice][8 * g + 2 * (lane % 4) + i % 2][lane / 4 + i / 2 * 8] = walk.sums[g][i];
    }
    if (NORM && Squares::held()) partial_squares[slice][8 * g + lane / 4] = walk.squares[g].sum();
  }
  __syncthreads();
  if (!finishes) return;
  float sum = 0, up = 0, square_sum = 0;
#pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    sum += partial_sums[s][my_row][output];
    if (tile.gated) up += partial_sums[s][my_row][output + 8];
    if (NORM) square_sum += partial_squares[s][my_row];
  }
  epilogue.store(my_row, sum, up, square_sum, addend);
}
