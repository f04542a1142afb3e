// The CPU device's own weight product: out = activation(norm(x) @ weight.T + bias) + residual.
// This is host code, not CUDA. DTYPE is the type of the rows, and WEIGHTS one of the readers in weights.h.
//
// An item of work is a block of rows by a range of columns. It widens its rows to float once, and then makes
// tiles of 3 rows by 4 columns, whose twelve sums stay in registers with K along their lanes.
//   Few rows: the time is that of reading the weights, so they go from memory straight into the sums.
//   More rows: a panel of 4 weight rows is widened into L1 once, and serves every tile of the block.
//
// Every sum is added in one order: lane by lane along a slice of K, then across the lanes, then slice by slice.
// So a row's result depends neither on the other rows nor on how the work is cut into items.
// Values are rounded to DTYPE after the norm, the product and the activation, just where `library` rounds them.
#include <stddef.h>

#include <vector>

#include "activations.h"
#include "weights.h"

namespace {

using T = DTYPE;
using Slice = WEIGHTS;

constexpr int TILE_ROWS = 3, TILE_COLUMNS = 4;
constexpr int STEP = Slice::STEP, LINE = 64;
constexpr int PREFETCH_BYTES = 4096;  // how far ahead of the weights that are being streamed
constexpr int BAND = 64;  // the columns that are finished together

// Every field has eight bytes. cupyengine/device/cpu/product.py fills them in this order.
struct Product {
  const T *x, *residual;  // [rows, k], and [rows, out_size] or null
  T* out;                 // [rows, out_size]; may be `residual`
  int64_t rows, block_rows, ranges;
  Matrix matrix;  // with a gate, its rows come first, then the up rows
  const T *bias, *norm_weight, *norm_bias;  // or null
  int64_t k, out_size, activation, centered;
  double eps;
};

int divide_up(int a, int b) { return (a + b - 1) / b; }
int least(int a, int b) { return a < b ? a : b; }

// A row of `x` as floats, normalised if there is a norm, and padded with zeros to whole steps.
void prepare_row(const Product& p, const T* x, Floats* to) {
  const int k = p.k, vectors = divide_up(k, LANES);
  for (int v = 0; v < vectors; ++v) to[v] = load(x + v * LANES, k - v * LANES);
  for (int v = vectors; v < divide_up(k, STEP) * STEP / LANES; ++v) to[v] = Floats{};
  if (p.norm_weight) {
    if (p.centered) {
      Floats sums = {};
      for (int v = 0; v < vectors; ++v) sums += to[v];
      const float mean = total(sums) / k;
      for (int at = 0; at < k; ++at) ((float*)to)[at] -= mean;
    }
    Floats squares = {};
    for (int v = 0; v < vectors; ++v) squares += to[v] * to[v];
    const float scale = 1 / __builtin_sqrtf(total(squares) / k + float(p.eps));
    for (int v = 0, at = 0; v < vectors; ++v, at += LANES) {
      const Floats shift = p.norm_bias ? load(p.norm_bias + at, k - at) : Floats{};
      to[v] = rounded_to<T>(multiply_add(to[v] * scale, load(p.norm_weight + at, k - at), shift));
    }
  }
}

// The sums of one band: a row's gate columns, if there is a gate, and then its up columns.
using Sums = float[2 * BAND];

// Adds to ROWS by 4 sums the product over `size` elements of K. `weight(column, at, index)` gives a vector.
template <int ROWS, int STEP, class Weight, class EachStep>
INLINE void multiply_tile(const Floats* x, int pitch, int size, Weight weight, EachStep each_step, Sums* sums, int column, bool first) {
  Floats tile[ROWS][TILE_COLUMNS] = {};
  _Pragma("GCC unroll 2") for (int at = 0; at < size; at += STEP, x += STEP / LANES) {
    each_step();
    UNROLL for (int index = 0; index < STEP / LANES; ++index) {
      Floats inputs[ROWS];
      UNROLL for (int r = 0; r < ROWS; ++r) inputs[r] = x[r * pitch + index];
      UNROLL for (int c = 0; c < TILE_COLUMNS; ++c) {
        const Floats weights = in_register(weight(c, at, index));
        UNROLL for (int r = 0; r < ROWS; ++r) tile[r][c] = multiply_add(inputs[r], weights, tile[r][c]);
      }
    }
  }
  UNROLL for (int r = 0; r < ROWS; ++r) {
    const Four sum = totals(tile[r][0], tile[r][1], tile[r][2], tile[r][3]);
    write(&sums[r][column], first ? sum : read<Four>(&sums[r][column]) + sum);
  }
}

#ifdef SIMD_AVX512
constexpr int WIDE_ROWS = 2 * TILE_ROWS;

// Two tiles at once. A register holds two columns, each in the lanes that it has above, so no sum changes.
INLINE void multiply_wide_tile(const Floats* x, int pitch, int size, const Floats (*panel)[TILE_COLUMNS], Sums* sums, int column, bool first) {
  __m512 tile[WIDE_ROWS][2] = {};
  for (int at = 0; at < size / LANES; ++at) {
    const __m512 left = read<__m512>(&panel[at][0]), right = read<__m512>(&panel[at][2]);
    UNROLL for (int r = 0; r < WIDE_ROWS; ++r) {
      const __m512 input = _mm512_broadcast_f32x8(x[r * pitch + at]);
      tile[r][0] = _mm512_fmadd_ps(input, left, tile[r][0]), tile[r][1] = _mm512_fmadd_ps(input, right, tile[r][1]);
    }
  }
  UNROLL for (int r = 0; r < WIDE_ROWS; ++r) {
    const Four sum = totals(_mm512_castps512_ps256(tile[r][0]), _mm512_extractf32x8_ps(tile[r][0], 1),
                            _mm512_castps512_ps256(tile[r][1]), _mm512_extractf32x8_ps(tile[r][1], 1));
    write(&sums[r][column], first ? sum : read<Four>(&sums[r][column]) + sum);
  }
}
#endif

// One item's rows, and the band of columns that it is working on.
struct Block {
  const Product& p;
  const Floats* x;  // [rows, pitch]
  int rows, pitch;
  int padded_k, slice;
  Sums* sums;
  int column, columns;

  bool gated() const { return is_gated(Activation(p.activation)); }
  int groups() const { return divide_up(columns, TILE_COLUMNS) * (1 + gated()); }

  // The band's weight rows go in groups of four: where one begins in the matrix, and in the sums.
  // A group past the last is in the next band, which is what to prefetch.
  struct Group { int row, last_row, column; };
  INLINE Group group(int index) const {
    const int each = divide_up(columns, TILE_COLUMNS), up = gated() && index >= each && index < 2 * each;
    const int at = (index - (gated() && index >= each) * each) * TILE_COLUMNS, base = up * p.out_size;
    return {base + column + at, base + int(p.out_size) - 1, up * BAND + at};
  }

  // Past the end of the matrix its last row is read again, into sums that nobody uses.
  INLINE void open(Slice (&slices)[TILE_COLUMNS], Group group, int start, int size) const {
    UNROLL for (int c = 0; c < TILE_COLUMNS; ++c) slices[c].open(p.matrix, least(group.row + c, group.last_row), start, size);
  }

  // The tiles of one group from `row` on, over one slice. The caller prefetches in one of the two hooks.
  template <int STEP, class Weight, class EachTile, class EachStep>
  INLINE void multiply_tiles(Group here, int row, int start, int size, Weight weight, EachTile each_tile, EachStep each_step) const {
    for (; row < rows; row += TILE_ROWS) {
      each_tile();
      const Floats* inputs = x + row * pitch + start / LANES;
      if (rows - row >= 3) multiply_tile<3, STEP>(inputs, pitch, size, weight, each_step, sums + row, here.column, !start);
      else if (rows - row == 2) multiply_tile<2, STEP>(inputs, pitch, size, weight, each_step, sums + row, here.column, !start);
      else multiply_tile<1, STEP>(inputs, pitch, size, weight, each_step, sums + row, here.column, !start);
    }
  }

  void stream() const {
    constexpr int STEP_BYTES = TILE_COLUMNS * STEP * Slice::BITS / 8;
    const int lead = divide_up(PREFETCH_BYTES, TILE_COLUMNS * p.matrix.row_bytes), stride = divide_up(STEP_BYTES, divide_up(rows, TILE_ROWS));
    for (int index = 0; index < groups(); ++index) {
      const Group here = group(index);
      const char* ahead = p.matrix.row(group(index + lead).row);  // four rows are one run of bytes
      auto prefetch = [&] {
        UNROLL for (int at = 0; at < STEP_BYTES; at += LINE) __builtin_prefetch(ahead + at);
        ahead += stride;
      };
      for (int start = 0; start < padded_k; start += slice) {
        const int size = least(slice, padded_k - start);
        Slice slices[TILE_COLUMNS];
        open(slices, here, start, size);
        multiply_tiles<STEP>(here, 0, start, size, [&](int c, int at, int i) { return slices[c].vector(at, i); }, [] {}, prefetch);
      }
    }
  }

  void through_panels() const {
    alignas(LINE) Floats panel[MOST_SLICE / LANES][TILE_COLUMNS];
    const auto weight = [&](int c, unsigned at, int) { return panel[at / LANES][c]; };
    for (int start = 0; start < padded_k; start += slice) {
      const int size = least(slice, padded_k - start), lines = divide_up(size * Slice::BITS / 8, LINE);
      const int lines_per_tile = divide_up(lines, divide_up(rows, TILE_ROWS));
      for (int index = 0; index < groups(); ++index) {
        const Group here = group(index);
        Slice slices[TILE_COLUMNS];
        open(slices, here, start, size);
        for (int at = 0; at < size; at += STEP)
          UNROLL for (int c = 0; c < TILE_COLUMNS; ++c)
            UNROLL for (int i = 0; i < STEP / LANES; ++i) panel[at / LANES + i][c] = slices[c].vector(at, i, p.k - start - at);

        const char* ahead = p.matrix.row(group(index + 1).row) + start * Slice::BITS / 8;
        const auto prefetch = [&] {
          for (int line = 0; line < lines_per_tile; ++line, ahead += LINE)
            UNROLL for (int c = 0; c < TILE_COLUMNS; ++c) __builtin_prefetch(ahead + c * p.matrix.row_bytes, 0, 2);
        };
        int row = 0;
#ifdef SIMD_AVX512
        for (; row + WIDE_ROWS <= rows; row += WIDE_ROWS) {
          prefetch(), prefetch();
          multiply_wide_tile(x + row * pitch + start / LANES, pitch, size, panel, sums + row, here.column, !start);
        }
#endif
        multiply_tiles<LANES>(here, row, start, size, weight, prefetch, [] {});
      }
    }
  }

  void multiply() const {
    if (rows > Slice::MOST_STREAMED || (!Slice::PADDED && p.k % STEP)) through_panels();
    else stream();
  }

  // The epilogue: bias, activation and residual.
  void finish(int64_t first_row) const {
    const Activation activation = Activation(p.activation);
    for (int row = 0; row < rows; ++row) {
      for (int at = 0; at < columns; at += LANES) {
        const int count = columns - at;
        const auto biased = [&](int up) {
          const Floats sum = rounded_to<T>(read<Floats>(&sums[row][up * BAND + at]));
          if (!p.bias) return sum;
          const Floats shifted = sum + load(p.bias + up * p.out_size + column + at, count);
          return activation ? rounded_to<T>(shifted) : shifted;
        };
        Floats values = biased(0);
        if (activation) values = rounded_to<T>(activate(activation, values) * (gated() ? biased(1) : splat(1)));
        const int64_t place = (first_row + row) * p.out_size + column + at;
        store(p.out + place, p.residual ? values + load(p.residual + place, count) : values, count);
      }
    }
  }
};

}  // namespace

extern "C" __attribute__((visibility("default"))) void product(const char* arguments, long item) {
  const Product p = read<Product>(arguments);
  const int64_t first_row = item / p.ranges * p.block_rows;
  const int rows = least(p.block_rows, p.rows - first_row);
  const int padded_k = divide_up(p.k, STEP) * STEP;
  // Slices are as equal as whole tiles of packed codes allow.
  const int slice = divide_up(padded_k, 128 * divide_up(padded_k, MOST_SLICE)) * 128;
  // An odd number of cache lines, so that rows do not meet in the same cache sets.
  const int pitch = (divide_up(padded_k * sizeof(float), LINE) | 1) * LINE / sizeof(Floats);

  thread_local std::vector<Floats> memory;
  const size_t inputs = size_t(rows) * pitch, needed = inputs + rows * sizeof(Sums) / sizeof(Floats);
  if (memory.size() < needed) memory.resize(needed);
  Floats* x = memory.data();
  for (int row = 0; row < rows; ++row) prepare_row(p, p.x + (first_row + row) * p.k, x + row * pitch);

  // A range begins on a cache line of `out`, or near one, so that threads seldom write to the same.
  const auto edge = [&](int64_t range) { return least(divide_up(p.out_size, 32) * range / p.ranges * 32, p.out_size); };
  const int end = edge(item % p.ranges + 1);
  for (int column = edge(item % p.ranges); column < end; column += BAND) {
    const Block block{p, x, rows, pitch, padded_k, slice, (Sums*)(x + inputs), column, least(BAND, end - column)};
    block.multiply();
    block.finish(first_row);
  }
}
