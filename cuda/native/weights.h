// Reads a weight where it lies. A `Slice` is part of one row, and gives its weights as floats, a vector at a time.
//
// K goes in steps of STEP. `vector(at, i)` is the i-th vector of the step that begins `at` weights into the slice.
#pragma once

#include "simd.h"

constexpr int MOST_SLICE = 1024;  // weights

struct Matrix {
  const char* weights;   // [n, row_bytes]: elements, or packed codes
  const char* scales;    // [n, groups], if packed
  const uint8_t* zeros;  // [n, groups], or null
  int64_t row_bytes, groups;
  int64_t group_shift;  // weight k of a row is in group `k >> group_shift`

  const char* row(int64_t index) const { return weights + index * row_bytes; }
};

template <class T>
struct Dense {
  static constexpr int STEP = LANES, BITS = 8 * sizeof(T);
  static constexpr int MOST_STREAMED = 15;  // rows; with more, widening a panel once costs less
  static constexpr bool PADDED = false;  // whether a row is whole steps, whatever K is
  const T* first;

  INLINE void open(const Matrix& matrix, int64_t row, int start, int) { first = (const T*)matrix.row(row) + start; }
  INLINE Floats vector(int at, int) const { return T::load(first + at); }
  INLINE Floats vector(int at, int, int count) const { return load(first + at, count); }
};

// The three formats of cupyengine/ops/packed.py. `decode` takes the address of eight neighbours' codes,
// and gives the LANES of them that begin at `first`.
struct int4 {
  static constexpr int BITS = 4, MIDDLE = 8, GAIN = 1;
  static INLINE Floats decode(const char* eight, int first) {
    static constexpr uint32_t SHIFTS[] = {0, 16, 4, 20, 8, 24, 12, 28};
    return to_floats(Ints((Words{} + read<uint32_t>(eight)) >> read<Words>(SHIFTS + first) & 15));
  }
};

struct int8 {
  static constexpr int BITS = 8, MIDDLE = 128, GAIN = 1;
  static INLINE Floats decode(const char* eight, int first) { return to_floats(Ints(widen_bytes(eight + first))); }
};

// An e4m3 code with its seven low bits moved one place down is a float16 of 1/256 of its value.
struct fp8 {
  static constexpr int BITS = 8, MIDDLE = 0, GAIN = 256;
  static INLINE Floats decode(const char* eight, int first) {
    return float16::widened(extend_bytes(eight + first) << 7 & 0xbf80);
  }
};

template <class T, class Format>
struct Packed {
  static constexpr int STEP = 32, BITS = Format::BITS, TILE_BYTES = 64, TILE = TILE_BYTES * 8 / BITS;
  static constexpr int MOST_STREAMED = 3;
  static constexpr bool PADDED = true;
  const char* first;
  int group_shift;
  float scales[MOST_SLICE / STEP], offsets[MOST_SLICE / STEP];  // a weight is code * scale + offset

  // `start` is whole tiles and whole groups.
  INLINE void open(const Matrix& matrix, int64_t row, int start, int size) {
    first = matrix.row(row) + start * BITS / 8;
    group_shift = matrix.group_shift;
    const int64_t group = row * matrix.groups + (start >> group_shift);
    const int count = ((size - 1) >> group_shift) + 1;
    for (int at = 0; at < count; ++at) {
      scales[at] = to_float(((const T*)matrix.scales)[group + at]) * Format::GAIN;
      offsets[at] = -scales[at] * (matrix.zeros ? matrix.zeros[group + at] : Format::MIDDLE);
    }
  }

  INLINE Floats vector(unsigned at, int index, int = 0) const {
    const int quarter = index * LANES / 8;
    const char* eight = first + at / TILE * TILE_BYTES + at % TILE / STEP * BITS + quarter * 16;
    const Floats codes = Format::decode(eight, index * LANES % 8);
    return multiply_add(codes, splat(scales[at >> group_shift]), splat(offsets[at >> group_shift]));
  }
};
