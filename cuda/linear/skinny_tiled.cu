// GEMM for more rows than skinny_stream.cu takes, with the same result bit for bit. Its one idea: rereading
// the inputs would now cost more than the weights, so a thread block shares both through shared memory.
//
// A thread block owns TILE weight rows by TILE rows of the batch, and walks all of K a line at a time,
// through a ring of STAGES asynchronous copies.
#include "skinny.cuh"

constexpr int ACROSS = TILE == 128 ? 4 : 2;              // warps across the weight rows
constexpr int WEIGHT_GROUPS = TILE / ACROSS / 16;        // a warp's mma tiles across them
constexpr int GROUPS = TILE / (THREADS / 32 / ACROSS) / 8;  // and across the batch
constexpr int OWNED = GROUPS / ACROSS;                   // of those, the ones whose squares it sums
constexpr int COPIES = TILE * 8 / THREADS;               // of 16 bytes, per thread, side and stage
constexpr int PITCH = TILE + 4;                          // floats per row of finished sums
constexpr int AT_ONCE = 8;                               // residuals that a thread loads before it stores
static_assert(OWNED >= 1 && THREADS % TILE == 0 && STAGES >= 2, "bad specialisation");

// Odd rows have their halves swapped, so the two rows that 8 lanes read together share no bank.
struct Stage {
  uint4 weights[TILE][8], inputs[TILE][8], scales[8];
};

// The ring's memory is reused for this.
struct Finished {
  float sums[TILE][PITCH], squares[TILE];
};
static_assert(sizeof(Finished) <= STAGES * sizeof(Stage), "too few stages");

// Shared memory holds two tiles of 64 at most. Told so, the compiler does not spill to make room for a third.
extern "C" __global__ void __launch_bounds__(THREADS, TILE == 64 ? 2 : 0) skinny_tiled(
    const scalar_t* __restrict__ x,            // [row, k]
    const scalar_t* __restrict__ weight,       // [n, k]
    const scalar_t* __restrict__ norm_weight,  // [k], divided by `gain`; with NORM
    const scalar_t* __restrict__ bias,         // [n], or null
    const scalar_t* residual,                  // [row, out_size], or null; may be `out`
    scalar_t* out,                             // [row, out_size]
    int rows, int k, int out_size, int activation, float inverse_k, float eps, float gain) {
  extern __shared__ __align__(128) char memory[];
  Stage* ring = reinterpret_cast<Stage*>(memory);
  const WeightTile<TILE> tile = {int(blockIdx.y), out_size, is_gated(activation)};
  const int first_row = blockIdx.x * TILE, lines = (k + LINE - 1) / LINE;

  const int unit = threadIdx.x % 8, copy_row = threadIdx.x / 8;
  int weight_rows[COPIES];
#pragma unroll
  for (int c = 0; c < COPIES; ++c) weight_rows[c] = tile.weight_row(copy_row + c * THREADS / 8);
  const auto fetch = [&](Stage& stage, int line) {
    if (line < lines) {
      const bool inside = line * LINE + 8 * unit < k;
      const int column = inside ? line * LINE + 8 * unit : 0, place = unit ^ copy_row % 2 * 4;
#pragma unroll
      for (int c = 0; c < COPIES; ++c) {
        const int at = copy_row + c * THREADS / 8, row = first_row + at;
        const scalar_t* weights = weight + int64_t(max(weight_rows[c], 0)) * k + column;
        copy_async(&stage.weights[at][place], weights, inside && weight_rows[c] >= 0);
        copy_async(&stage.inputs[at][place], x + int64_t(min(row, rows - 1)) * k + column, inside && row < rows);
      }
      if (NORM && copy_row == 0) copy_async(&stage.scales[unit], norm_weight + column, inside);
    }
    commit_copies();  // even an empty group, so that the count of pending ones stays fixed
  };
#pragma unroll 1
  for (int line = 0; line < STAGES - 1; ++line) fetch(ring[line], line);

  // Warps that share rows of the batch take them in different orders, each with its own rows first.
  const int lane = threadIdx.x % 32, across = threadIdx.x / 32 % ACROSS, down = threadIdx.x / 32 / ACROSS;
  const auto weight_row = [&](int w) { return 16 * (across * WEIGHT_GROUPS + w) + lane / 4; };
  const auto group_row = [&](int g) { return 8 * (down * GROUPS + (g ^ across * OWNED)); };

  float totals[WEIGHT_GROUPS][GROUPS][4] = {}, square_totals[OWNED] = {};
  int line = 0, reading = 0, filling = STAGES - 1;
  while (line < lines) {
    float sums[WEIGHT_GROUPS][GROUPS][4] = {};
    Squares squares[OWNED];
#pragma unroll 1
    for (const int end = min(line + lines_per_slice(k), lines); line < end; ++line) {
      wait_copies<STAGES - 2>();
      __syncthreads();  // this line has arrived, and every warp is done with the one before
      fetch(ring[filling], line + STAGES - 1);
      const Stage& stage = ring[reading];
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        const int place = (4 * step + lane % 4) ^ (lane & 4);
        const uint4 scales = NORM ? stage.scales[4 * step + lane % 4] : make_uint4(0, 0, 0, 0);
        uint4 top[WEIGHT_GROUPS], bottom[WEIGHT_GROUPS];
#pragma unroll
        for (int w = 0; w < WEIGHT_GROUPS; ++w) {
          top[w] = stage.weights[weight_row(w)][place], bottom[w] = stage.weights[weight_row(w) + 8][place];
        }
#pragma unroll
        for (int g = 0; g < GROUPS; ++g) {
          uint4 inputs = stage.inputs[group_row(g) + lane / 4][place];
          if (NORM && g < OWNED) squares[g].add(inputs);
          if (NORM) inputs = times(inputs, scales);
#pragma unroll
          for (int w = 0; w < WEIGHT_GROUPS; ++w) multiply(sums[w][g], top[w], bottom[w], inputs);
        }
      }
      filling = reading;
      reading = reading + 1 == STAGES ? 0 : reading + 1;
    }
#pragma unroll
    for (int g = 0; g < GROUPS; ++g) {
#pragma unroll
      for (int i = 0; i < 4 * WEIGHT_GROUPS; ++i) totals[i / 4][g][i % 4] += sums[i / 4][g][i % 4];
      if (NORM && g < OWNED) square_totals[g] += squares[g].sum();
    }
  }

  // Out through shared memory, so that a warp writes neighbours.
  __syncthreads();
  Finished& finished = *reinterpret_cast<Finished*>(memory);
#pragma unroll
  for (int g = 0; g < GROUPS; ++g) {
#pragma unroll
    for (int i = 0; i < 4 * WEIGHT_GROUPS; ++i) {
      finished.sums[group_row(g) + 2 * (lane % 4) + i % 2][weight_row(i / 4) + i / 2 % 2 * 8] = totals[i / 4][g][i % 4];
    }
    if (NORM && g < OWNED && Squares::held()) finished.squares[group_row(g) + lane / 4] = square_totals[g];
  }
  __syncthreads();

  const int output = threadIdx.x % tile.outputs(), stride = THREADS / tile.outputs(), at = tile.row_of(output);
  Epilogue epilogue = {residual, out, tile.index * tile.outputs() + output, out_size, activation, inverse_k, eps, gain};
  if (epilogue.feature >= out_size) return;
  epilogue.fetch_bias(bias);
  const int count = min(rows - first_row, TILE);
  for (int first = threadIdx.x / tile.outputs(); first < count; first += AT_ONCE * stride) {
    scalar_t addends[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      if (first + i * stride < count) addends[i] = epilogue.fetch_residual(first_row + first + i * stride);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const int row = first + i * stride;
      if (row >= count) continue;
      const float up = tile.gated ? finished.sums[row][at + 8] : 0.0f;
      epilogue.store(first_row + row, finished.sums[row][at], up, NORM ? finished.squares[row] : 0.0f, addends[i]);
    }
  }
}
