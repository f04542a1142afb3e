// GEMM for up to ROWS rows, which is bound by reading the weights. Its one idea: they go straight from
// global memory into mma operands, once, with no staging.
//
// A thread block owns up to TILES mma tiles of 16 weight rows, and each of its warps a slice of K.
#include "skinny.cuh"

constexpr int THREADS = 32 * SLICES;
constexpr int GROUPS = ROWS / 8;  // mma tiles across the batch
// Lines in a round, whose weights are loaded before any is used. Registers limit it, and small groups have more
// scales to hold. With two thread blocks on a multiprocessor, that is up to 128 KiB in flight.
constexpr int PACKED_DEPTH = (LINE_GROUPS == 4 ? 2 : 4) / (GROUPS * TILES);
constexpr int DEPTH = !PACKED ? (NORM ? 2 : 4) : PACKED_DEPTH ? PACKED_DEPTH : 1;
// Those thread blocks. A 0 leaves it to the compiler, which then finds room for two but, told to, would spill.
// Left to itself with one tile of small groups, it spills to fit a third.
constexpr bool LEFT_OPEN = NORM && (LINE_GROUPS < 4 || GROUPS * TILES > 1);
constexpr int RESIDENT = PACKED ? (LEFT_OPEN ? 0 : 2) : DEPTH * GROUPS > 4 ? 1 : 2;
constexpr int ROUND = DEPTH * LINE;
constexpr int PITCH = 20;  // floats per row of partial sums, which spreads a warp over the banks
static_assert(ROWS % 8 == 0 && 16 * ROWS <= THREADS, "a thread finishes one output of each tile");

__device__ __forceinline__ uint4 load(const scalar_t* address, bool wanted) {
  return wanted ? *reinterpret_cast<const uint4*>(address) : make_uint4(0, 0, 0, 0);
}

// A lane's way along one weight row.
struct WeightRow {
  const uint4* units;
  RowFactors factors;
  bool spare;
  LaneUnits held[DEPTH] = {};  // past the end they stay as they were, and meet inputs of zero
  LineFactors held_factors[DEPTH];

  // Marked as the first to evict, so that the weights do not push the inputs out of the caches.
  __device__ __forceinline__ void fetch(int line, int left) {
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
#pragma unroll
      for (int u = 0; u < UNITS / 4; ++u) {
        if (!spare && LINE * d + 32 * u < left) held[d].at[u] = __ldcs(units + d * UNITS + 4 * u);
      }
      if (PACKED && (GROUP || d == 0) && LINE * d < left) held_factors[d] = factors.load(line, d);
    }
    units += DEPTH * UNITS;
  }

  __device__ __forceinline__ uint4 weights(int d, int step) const {
    return held[d].weights(step, held_factors[GROUP ? d : 0].of(group_of(step)));
  }
};

// A lane's way along its slice, a round at a time. Whatever lies `left` or more ahead counts as zeros.
struct Walk {
  int line;
  WeightRow rows[2 * TILES];
  const scalar_t *norm_weight, *inputs[GROUPS];
  float sums[TILES][GROUPS][4] = {};
  Squares squares[GROUPS] = {};

  __device__ __forceinline__ void fetch(int left) {
#pragma unroll
    for (int r = 0; r < 2 * TILES; ++r) rows[r].fetch(line, left);
    __syncwarp();  // or the compiler puts some of those loads after the first mma, which waits for memory
  }

  // Adds steps FROM to TO of the round.
  template <int FROM, int TO>
  __device__ __forceinline__ void add(int left) {
#pragma unroll
    for (int s = FROM; s < TO; ++s) {
      const uint4 scale = load(norm_weight + 32 * s, NORM && 32 * s < left);
      uint4 weights[2 * TILES];
#pragma unroll
      for (int r = 0; r < 2 * TILES; ++r) weights[r] = rows[r].weights(s / STEPS, s % STEPS);
#pragma unroll
      for (int g = 0; g < GROUPS; ++g) {
        uint4 input = load(inputs[g] + 32 * s, 32 * s < left);
        if (NORM) squares[g].add(input), input = times(input, scale);
#pragma unroll
        for (int t = 0; t < TILES; ++t) multiply(sums[t][g], weights[2 * t], weights[2 * t + 1], input);
      }
    }
  }

  __device__ __forceinline__ void next_round(int left) {
    line += DEPTH, norm_weight += ROUND;
#pragma unroll
    for (int g = 0; g < GROUPS; ++g) inputs[g] += ROUND;
    fetch(left);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) skinny_stream(
    const scalar_t* __restrict__ x,            // [row, k]
    const weight_t* __restrict__ weight,       // [n, k], or its codes
    const scalar_t* __restrict__ scales,       // [n, group]; if PACKED
    const uint8_t* __restrict__ zeros,         // [n, group]; with ZEROS
    const scalar_t* __restrict__ norm_weight,  // [k], divided by `gain`; with NORM
    const scalar_t* __restrict__ bias,         // [n], or null
    const scalar_t* residual,                  // [row, out_size], or null; may be `out`
    scalar_t* out,                             // [row, out_size]
    int rows, int k, int out_size, int activation, float inverse_k, float eps, float gain,
    int outputs) {  // of a thread block
  __shared__ float partial_sums[TILES][SLICES][ROWS][PITCH], partial_squares[SLICES][ROWS];
  const int slice = threadIdx.x / 32, lane = threadIdx.x % 32, column = 8 * (lane % 4);
  const WeightTile tile = {int(blockIdx.x), outputs, out_size, is_gated(activation)};

  const int line = slice * lines_per_slice(k), first = line * LINE + column;
  int left = min(lines_per_slice(k) * LINE, k - line * LINE);
  Walk walk = {line};
#pragma unroll
  for (int r = 0; r < 2 * TILES; ++r) {
    const int row = tile.weight_row(8 * r + lane / 4);
    walk.rows[r].units = reinterpret_cast<const uint4*>(weight) + int64_t(row) * units_in(k) + line * UNITS + lane % 4;
    walk.rows[r].factors = RowFactors::of(scales, zeros, k, row);
    walk.rows[r].spare = row < 0;
  }
  walk.fetch(left - column);

  wait_for_earlier_kernels();
  start_next_kernel();

  // A warp finishes two rows that are 4 apart, and so in different banks. What that needs is asked for now, if there
  // are registers to spare, so that its latency hides behind the weights'.
  const int my_row = slice / 4 * 8 + lane / 16 * 4 + slice % 4, my_output = lane % 16;
  const auto output = [&](int t) { return tile.output_of(16 * t + my_output); };
  const auto finishes = [&](int t) { return my_row < rows && !tile.is_up(my_output) && tile.has(output(t)); };
  Epilogue epilogue = {residual, out, 0, out_size, activation, inverse_k, eps, gain};
  scalar_t addend = from_float<scalar_t>(0.0f);
  const auto fetch_addends = [&](int t) {
    epilogue.feature = tile.feature(output(t));
    addend = epilogue.fetch_residual(my_row), epilogue.fetch_bias(bias);
  };
  if (TILES == 1 && finishes(0)) fetch_addends(0);

  walk.norm_weight = norm_weight + first;
#pragma unroll  // spare columns of the mma repeat the last row of the batch
  for (int g = 0; g < GROUPS; ++g) walk.inputs[g] = x + min(8 * g + lane / 4, rows - 1) * k + first;
#pragma unroll 1
  while (left >= ROUND) {
    walk.add<0, ROUND / 32>(ROUND);
    left -= ROUND;
    if (left == 0) break;
    walk.next_round(left - column);
  }
  if (left > 0) walk.add<0, ROUND / 64>(left - column);
  if (left > ROUND / 2) walk.add<ROUND / 64, ROUND / 32>(left - column);

#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
#pragma unroll
    for (int i = 0; i < 4 * TILES; ++i) {
      partial_sums[i / 4][slice][8 * g + 2 * (lane % 4) + i % 2][lane / 4 + i / 2 % 2 * 8] = walk.sums[i / 4][g][i % 4];
    }
    if (NORM && Squares::held()) partial_squares[slice][8 * g + lane / 4] = walk.squares[g].sum();
  }
  __syncthreads();
#pragma unroll
  for (int t = 0; t < TILES; ++t) {
    if (!finishes(t)) return;
    if (TILES > 1) fetch_addends(t);
    float sum = 0, up = 0, square_sum = 0;
#pragma unroll
    for (int s = 0; s < SLICES; ++s) {
      sum += partial_sums[t][s][my_row][my_output];
      if (tile.gated) up += partial_sums[t][s][my_row][my_output + 8];
      if (NORM) square_sum += partial_squares[s][my_row];
    }
    epilogue.store(my_row, sum, up, square_sum, addend);
  }
}
