// GEMM for more rows than skinny_stream.cu takes, with the same result bit for bit. Its one idea: rereading
// the inputs would now cost more than the weights, so a thread block shares both through shared memory.
//
// A thread block owns WIDTH weight rows by HEIGHT rows of the batch. Where such tiles are too few to fill the
// card, K is split: gridDim.z thread blocks share out a tile's slices and leave their sums in global memory,
// and the last to arrive adds them up, first to last as ever.
#include "skinny_pipeline.cuh"

// Warps across the weight rows. Two would each widen the same codes, but read less of a square dense tile.
constexpr int ACROSS = !PACKED && WIDTH == HEIGHT && THREADS == 128 ? 2 : 4;
constexpr int TILES = WIDTH / ACROSS / 16;                    // a warp's mma tiles across them
constexpr int GROUPS = HEIGHT / (THREADS / 32 / ACROSS) / 8;  // and across the batch
constexpr int OWNED = GROUPS / ACROSS;                        // of those, the ones whose squares it sums
constexpr int PITCH = WIDTH + 4;                              // floats per row of finished sums
constexpr int AT_ONCE = 8;                                    // residuals that a thread loads before it stores
static_assert(OWNED >= 1 && THREADS % WIDTH == 0, "bad specialisation");

// The pipeline's memory is reused for this. With a gate, a row has the gates' sums and then the ups'.
struct Finished {
  float sums[HEIGHT][PITCH], squares[HEIGHT];
};
static_assert(sizeof(Finished) <= SHARED && STAGES * sizeof(Stage) <= SHARED, "too little shared memory");

// A tile's sums in global memory, in the threads' own order.
struct Partial {
  float4 sums[TILES][GROUPS][THREADS];
  float squares[HEIGHT];
};

// Where in the tile this lane's mma tiles are. Warps that share rows of the batch take them in different orders,
// each with its own rows first.
__device__ __forceinline__ int weight_row(int t) { return 16 * (threadIdx.x / 32 % ACROSS * TILES + t) + threadIdx.x % 32 / 4; }
__device__ __forceinline__ int group_row(int g) {
  const int across = threadIdx.x / 32 % ACROSS, down = threadIdx.x / 32 / ACROSS;
  return 8 * (down * GROUPS + (NORM ? g ^ across * OWNED : g));
}

// An mma wants the words of two loaded rows interleaved in neighbouring registers. Left to itself, the assembler
// moves them there anew for every mma. It cannot see through a sum with `zero`, and so does it once.
__device__ __forceinline__ uint4 moved_once(uint4 words, unsigned zero) {
  return PACKED ? words : make_uint4(words.x + zero, words.y + zero, words.z + zero, words.w + zero);
}

// A warp's sums over one slice.
struct SliceSums {
  float sums[TILES][GROUPS][4] = {};
  Squares squares[OWNED];

  __device__ __forceinline__ void add(const Stage& stage, unsigned zero) {
    const int row = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    LaneUnits units[2 * TILES];
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const int unit = 4 * step + quarter;
      uint4 weights[2 * TILES];
#pragma unroll
      for (int r = 0; r < 2 * TILES; ++r) {
        const int at = weight_row(r / 2) + r % 2 * 8;
        if (step < UNITS / 4) units[r].at[step] = stage.weights[at][place<UNITS>(row, unit)];
        weights[r] = moved_once(units[r].weights(step, PACKED ? stage.factors[group_of(step)][at] : Factors{}), zero);
      }
      const uint4 scale = NORM ? stage.norm_weight[0][unit] : make_uint4(0, 0, 0, 0);
#pragma unroll
      for (int g = 0; g < GROUPS; ++g) {
        uint4 inputs = stage.inputs[group_row(g) + row][place<INPUT_UNITS>(row, unit)];
        if (NORM && g < OWNED) squares[g].add(inputs);
        if (NORM) inputs = times(inputs, scale);
#pragma unroll
        for (int t = 0; t < TILES; ++t) multiply(sums[t][g], weights[2 * t], weights[2 * t + 1], inputs);
      }
    }
  }
};

// A warp's sums over the slices so far. Only the first `count` rows of the batch go through global memory.
struct Totals {
  float4 sums[TILES][GROUPS] = {};
  float squares[OWNED] = {};

  __device__ __forceinline__ void add(int t, int g, float4 more) {
    sums[t][g].x += more.x, sums[t][g].y += more.y, sums[t][g].z += more.z, sums[t][g].w += more.w;
  }

  __device__ __forceinline__ void add(const SliceSums& slice) {
#pragma unroll
    for (int g = 0; g < GROUPS; ++g) {
#pragma unroll
      for (int t = 0; t < TILES; ++t) {
        const float(&c)[4] = slice.sums[t][g];
        add(t, g, make_float4(c[0], c[1], c[2], c[3]));
      }
      if (NORM && g < OWNED) squares[g] += slice.squares[g].sum();
    }
  }

  __device__ __forceinline__ void move_to(Partial& partial, int count) {
#pragma unroll
    for (int g = 0; g < GROUPS; ++g) {
      if (group_row(g) >= count) continue;
#pragma unroll
      for (int t = 0; t < TILES; ++t) partial.sums[t][g][threadIdx.x] = sums[t][g];
      if (NORM && g < OWNED && Squares::held()) partial.squares[group_row(g) + threadIdx.x % 32 / 4] = squares[g];
    }
    *this = {};
  }

  // __ldcg reads from L2, where the other multiprocessors' stores are.
  __device__ __forceinline__ void add(const Partial& partial, int count) {
#pragma unroll
    for (int g = 0; g < GROUPS; ++g) {
      const bool there = group_row(g) < count;
#pragma unroll
      for (int t = 0; t < TILES; ++t) add(t, g, there ? __ldcg(&partial.sums[t][g][threadIdx.x]) : make_float4(0, 0, 0, 0));
      if (NORM && g < OWNED) squares[g] += there ? __ldcg(&partial.squares[group_row(g) + threadIdx.x % 32 / 4]) : 0.0f;
    }
  }

  __device__ __forceinline__ void store(Finished& finished, const WeightTile& tile) const {
    const auto column = [&](int row) { return tile.output_of(row) + (tile.is_up(row) ? WIDTH / 2 : 0); };
#pragma unroll
    for (int g = 0; g < GROUPS; ++g) {
      float(*rows)[PITCH] = finished.sums + group_row(g) + 2 * (threadIdx.x % 4);
#pragma unroll
      for (int t = 0; t < TILES; ++t) {
        const int top = column(weight_row(t)), bottom = column(weight_row(t) + 8);
        rows[0][top] = sums[t][g].x, rows[1][top] = sums[t][g].y;
        rows[0][bottom] = sums[t][g].z, rows[1][bottom] = sums[t][g].w;
      }
      if (NORM && g < OWNED && Squares::held()) finished.squares[group_row(g) + threadIdx.x % 32 / 4] = squares[g];
    }
  }
};

// Whether this thread block is the last of its tile to get here. If so, it sees what the others wrote.
__device__ __forceinline__ bool arrives_last(int* arrivals) {
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(arrivals, 1) == gridDim.z - 1)) return false;
  __threadfence();
  if (threadIdx.x == 0) *arrivals = 0;
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS) skinny_tiled(
    const scalar_t* __restrict__ x,            // [row, k]
    const weight_t* __restrict__ weight,       // [n, k], or its codes
    const scalar_t* __restrict__ scales,       // [n, group]; if PACKED
    const uint8_t* __restrict__ zeros,         // [n, group]; with ZEROS
    const scalar_t* __restrict__ norm_weight,  // [k], divided by `gain`; with NORM
    const scalar_t* __restrict__ bias,         // [n], or null
    const scalar_t* residual,                  // [row, out_size], or null; may be `out`
    scalar_t* out,                             // [row, out_size]
    int rows, int k, int out_size, int activation, float inverse_k, float eps, float gain,
    float* workspace,  // [tile, slice] of Partial; if K is split
    int* arrivals) {   // [tile]; zero between launches
  extern __shared__ __align__(128) char memory[];
  const WeightTile tile = {int(blockIdx.y), is_gated(activation) ? WIDTH / 2 : WIDTH, out_size, is_gated(activation)};
  const int first_row = blockIdx.x * HEIGHT, count = min(rows - first_row, HEIGHT);
  const int slices = SLICES / gridDim.z, first_slice = blockIdx.z * slices;
  const auto start_of = [&](int slice) { return min(slice * lines_per_slice(k), lines_in(k)); };

  const int line = start_of(first_slice);
  Pipeline pipeline = {reinterpret_cast<Stage*>(memory), line, start_of(first_slice + slices),
                       {weight, units_in(k), line, [&](int row) { return tile.weight_row(row); }, tile.output_of(THREADS / UNITS)},
                       {x, k / 8, line, [&](int row) { return row < count ? first_row + row : -1; }},
                       {norm_weight, k / 8, line, [](int) { return 0; }},
                       RowFactors::of(scales, zeros, k, tile.weight_row(threadIdx.x % WIDTH))};
  pipeline.start_weights();
  wait_for_earlier_kernels();
  start_next_kernel();
  pipeline.start_inputs();

  // The first thread block's slices are the start of the whole sum, so it leaves only their total.
  const int tile_index = blockIdx.y * gridDim.x + blockIdx.x, first_partial = slices - 1;
  Partial* partials = reinterpret_cast<Partial*>(workspace) + tile_index * SLICES;
  const unsigned zero = k & 7;  // which only the host knows
  Totals totals;
#pragma unroll 1
  for (int slice = first_slice; slice < first_slice + slices; ++slice) {
    SliceSums sums;
#pragma unroll 1
    while (pipeline.line < start_of(slice + 1)) sums.add(pipeline.next(), zero);
    totals.add(sums);
    if (gridDim.z > 1 && slice >= first_partial) totals.move_to(partials[slice], count);
  }
  if (gridDim.z > 1) {
    if (!arrives_last(arrivals + tile_index)) return;
    constexpr int TOGETHER = TILES * GROUPS > 8 ? 1 : 16 / (TILES * GROUPS);  // as many loads as registers allow
#pragma unroll TOGETHER
    for (int slice = 0; slice < SLICES; ++slice) totals.add(partials[slice], slice < first_partial ? 0 : count);
  }

  // Out through shared memory, so that a warp writes neighbours.
  __syncthreads();
  Finished& finished = *reinterpret_cast<Finished*>(memory);
  totals.store(finished, tile);
  __syncthreads();

  const int output = threadIdx.x % tile.outputs, stride = THREADS / tile.outputs;
  if (!tile.has(output)) return;
  Epilogue epilogue = {residual, out, tile.feature(output), out_size, activation, inverse_k, eps, gain};
  epilogue.fetch_bias(bias);
  for (int first = threadIdx.x / tile.outputs; first < count; first += AT_ONCE * stride) {
    scalar_t addends[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      if (first + i * stride < count) addends[i] = epilogue.fetch_residual(first_row + first + i * stride);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const int row = first + i * stride;
      if (row >= count) continue;
      const float up = tile.gated ? finished.sums[row][output + WIDTH / 2] : 0.0f;
      epilogue.store(first_row + row, finished.sums[row][output], up, NORM ? finished.squares[row] : 0.0f, addends[i]);
    }
  }
}
