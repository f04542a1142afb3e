// Brings a tile's weights and inputs to shared memory a line at a time, ahead of their use.
//
// From sm_80 on that is a ring of STAGES asynchronous copies. The T4 has none, so there the next line waits in
// registers while this one is multiplied, and the one stage leaves room for several thread blocks.
#pragma once

#include "skinny.cuh"

constexpr bool ASYNCHRONOUS = STAGES > 1;
constexpr int INPUT_UNITS = LINE / 8;

struct Stage {
  uint4 weights[WIDTH][UNITS], inputs[HEIGHT][INPUT_UNITS], norm_weight[1][INPUT_UNITS];
  Factors factors[LINE_GROUPS][PACKED ? WIDTH : 16];
};

// Where a row keeps a unit. 8 lanes read 64 bytes from each of two rows together, so in rows of 128 bytes or
// more, odd ones have their halves swapped: the two then share no bank.
template <int ROW_UNITS>
__device__ __forceinline__ int place(int row, int unit) { return ROW_UNITS > 4 ? unit ^ row % 2 * 4 : unit; }

// A thread's share in copying ROWS rows, line after line. Spare rows, and units past a row's end, become zeros.
template <int ROWS, int ROW_UNITS>
struct Copier {
  static constexpr int STRIDE = THREADS / ROW_UNITS, COUNT = (ROWS + STRIDE - 1) / STRIDE;
  const int row = threadIdx.x / ROW_UNITS, unit = threadIdx.x % ROW_UNITS;
  const uint4* source;
  int left, gap, count = 0;  // units to the end of a row, and between this thread's rows; how many are not spare
  uint4 held[COUNT];

  // `source_row` gives the matrix's row for each of the tile's, or -1. STRIDE rows further on, it is `step` more.
  template <class SourceRow>
  __device__ __forceinline__ Copier(const void* matrix, int row_units, int line, SourceRow source_row, int step = STRIDE)
      : source(static_cast<const uint4*>(matrix) + int64_t(source_row(row)) * row_units + line * ROW_UNITS + unit),
        left(row_units - line * ROW_UNITS - unit), gap(step * row_units) {
#pragma unroll
    for (int c = 0; c < COUNT; ++c) count += source_row(row + c * STRIDE) >= 0;
  }

  __device__ __forceinline__ bool takes_part() const { return ROWS >= STRIDE || row < ROWS; }

  // Asks for the next line.
  __device__ __forceinline__ void fetch(uint4 (&target)[ROWS][ROW_UNITS]) {
    const int wanted = left > 0 ? count : 0;
#pragma unroll
    for (int c = 0; c < COUNT && takes_part(); ++c) {
      if (ASYNCHRONOUS) copy_async(in(target, c), source + c * gap, c < wanted);
      else held[c] = c < wanted ? source[c * gap] : make_uint4(0, 0, 0, 0);
    }
    source += ROW_UNITS, left -= ROW_UNITS;
  }

  // Unless ASYNCHRONOUS, that line is only in registers until this.
  __device__ __forceinline__ void store(uint4 (&target)[ROWS][ROW_UNITS]) const {
#pragma unroll
    for (int c = 0; c < COUNT && takes_part(); ++c) *in(target, c) = held[c];
  }

  __device__ __forceinline__ uint4* in(uint4 (&target)[ROWS][ROW_UNITS], int c) const {
    return &target[row + c * STRIDE][place<ROW_UNITS>(row, unit)];
  }
};

// Serves the lines from `line` up to `end`.
struct Pipeline {
  Stage* ring;
  int line, end;
  Copier<WIDTH, UNITS> weights;
  Copier<HEIGHT, INPUT_UNITS> inputs;
  Copier<1, INPUT_UNITS> norm_weight;
  RowFactors factors;  // of weight row threadIdx.x. They are too few for an asynchronous copy
  LineFactors held_factors = {};
  int reading = 0, filling = STAGES - 1;

  static constexpr int AHEAD = ASYNCHRONOUS ? STAGES - 1 : 1;

  // Asks for the first lines' constants, which needs no earlier kernel to have ended.
  __device__ __forceinline__ void start_weights() {
#pragma unroll 1
    for (int s = 0; s < min(AHEAD, end - line); ++s) fetch_constants(ring[s]);
    if (PACKED && threadIdx.x < WIDTH && line < end) held_factors = factors.load(line);
  }

  __device__ __forceinline__ void start_inputs() {
#pragma unroll 1
    for (int s = 0; s < AHEAD; ++s) {
      if (line + s < end) inputs.fetch(ring[s].inputs);
      commit_copies();  // even an empty group, so that the count of pending ones stays fixed
    }
  }

  // Every thread calls this once it is done with the line before.
  __device__ __forceinline__ const Stage& next() {
    Stage& stage = ring[reading];
    if (ASYNCHRONOUS) {
      wait_copies<AHEAD - 1>();
      store_factors(stage);
      __syncthreads();  // this line has arrived, and every warp is done with the one before
      fetch();
    } else {
      __syncthreads();  // every warp is done with the line before
      weights.store(stage.weights), inputs.store(stage.inputs), store_factors(stage);
      if (NORM) norm_weight.store(stage.norm_weight);
      fetch();
      __syncthreads();  // this line is there. It also keeps the compiler from putting off those loads
    }
    ++line, filling = reading, reading = reading + 1 == STAGES ? 0 : reading + 1;
    return stage;
  }

  __device__ __forceinline__ void fetch() {
    if (line + AHEAD < end) fetch_constants(ring[filling]), inputs.fetch(ring[filling].inputs);
    commit_copies();
    if (GROUP && threadIdx.x < WIDTH && line + 1 < end) held_factors = factors.load(line + 1);
  }

  __device__ __forceinline__ void fetch_constants(Stage& stage) {
    weights.fetch(stage.weights);
    if (NORM) norm_weight.fetch(stage.norm_weight);
  }

  __device__ __forceinline__ void store_factors(Stage& stage) const {
#pragma unroll
    for (int group = 0; group < LINE_GROUPS; ++group) {
      if (PACKED && threadIdx.x < WIDTH) stage.factors[group][threadIdx.x] = held_factors.of(group);
    }
  }
};
