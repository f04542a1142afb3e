// mma.sync and ldmatrix. In both, lane l holds part of row (or column) l / 4: the two elements
// from 2 * (l % 4). Each further register is the same place in another 8 by 8 tile.
#include "runtime.h"

namespace emu {
namespace {

// GCC and Clang give these the host's vector instructions, whatever it has.
template <class T, int N>
struct Vector {
  typedef T Type __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T))));
};
using Floats = Vector<float, 8>::Type;
using Words = Vector<unsigned, 8>::Type;
using Fragment = Vector<float, 4>::Type;
using Quad = Vector<unsigned, 4>::Type;

enum class Half { fp16, bf16 };

// The 16-bit element in the high half of each word. As in half_bits.h, but for eight at a time.
template <Half TYPE>
EMU_INLINE void widen(Floats& out, const Words& high) {
  if (TYPE == Half::bf16) return void(out = Floats(high));
  const Words shifted = (high & 0x7fff0000) >> 3, infinite = Words((high & 0x7c000000) == 0x7c000000);
  out = Floats((high & 0x80000000) | Words(Floats(shifted) * 0x1p112f) | (infinite & 0x7f800000));
}

// Of eight registers: the first elements of their pairs, and the second.
template <Half TYPE>
EMU_INLINE void unpack(const unsigned* registers, Floats& first, Floats& second) {
  const Words pairs = *reinterpret_cast<const Words*>(registers);
  widen<TYPE>(first, pairs << 16);
  widen<TYPE>(second, pairs & 0xffff0000);
}

// Adds rows g and g + 8 of the product to the accumulators of their four lanes.
EMU_INLINE void accumulate(const Floats& upper, const Floats& lower, const Thread* lanes) {
  const Floats even = {upper[0], upper[1], lower[0], lower[1], upper[4], upper[5], lower[4], lower[5]};
  const Floats odd = {upper[2], upper[3], lower[2], lower[3], upper[6], upper[7], lower[6], lower[7]};
  *static_cast<Fragment*>(lanes[0].output) += Fragment{even[0], even[1], even[2], even[3]};
  *static_cast<Fragment*>(lanes[1].output) += Fragment{odd[0], odd[1], odd[2], odd[3]};
  *static_cast<Fragment*>(lanes[2].output) += Fragment{even[4], even[5], even[6], even[7]};
  *static_cast<Fragment*>(lanes[3].output) += Fragment{odd[4], odd[5], odd[6], odd[7]};
}

// A row of the product is one vector. Lanes leave B transposed, so each of its rows is one too.
template <Half TYPE, int K>
void do_mma(Warp& warp) {
  const Operands& operands = warp.operands;
  const Thread* const lanes = warp.lanes;
  union {
    alignas(32) Floats vectors[2][16];
    float at[2][8][4][4];  // by place in the pair, lane / 4, lane % 4 and register
  } a;
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) unpack<TYPE>(operands.quads[2 * i], a.vectors[0][i], a.vectors[1][i]);
  for (int g = 0; g < 8; g += 4) {
    Floats sums[8] = {};
    for (int tile = 0; tile < K / 8; ++tile) {
#pragma GCC unroll 4
      for (int t = 0; t < 4; ++t) {
        Floats b[2];
        unpack<TYPE>(operands.words[tile][t], b[0], b[1]);
#pragma GCC unroll 16
        for (int i = 0; i < 16; ++i) sums[i % 8] += a.at[i / 8][g + i % 8 / 2][t][2 * tile + i % 2] * b[i / 8];
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) accumulate(sums[2 * i], sums[2 * i + 1], lanes + 4 * (g + i));
  }
}

// Element i of each of four tiles goes to lane `first + i * step`.
EMU_INLINE void deal(const Quad (&tiles)[4], const Thread* first, int step) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) *static_cast<Quad*>(first[i * step].output) = Quad{tiles[0][i], tiles[1][i], tiles[2][i], tiles[3][i]};
}

// Lanes 8t to 8t + 7 supply the rows of tile t.
void do_ldmatrix(Warp& warp) {
  const auto row = [&](int lane) { return *reinterpret_cast<const Quad*>(warp.operands.quads[lane]); };
  for (int line = 0; line < 8; ++line) deal({row(line), row(8 + line), row(16 + line), row(24 + line)}, warp.lanes + 4 * line, 1);
}

void do_ldmatrix_transposed(Warp& warp) {
  const auto row = [&](int lane) { return *reinterpret_cast<const Quad*>(warp.operands.quads[lane]); };
  for (int t = 0; t < 4; ++t) {
    Quad even_columns[4], odd_columns[4];
#pragma GCC unroll 4
    for (int tile = 0; tile < 4; ++tile) {
      const Quad first = row(8 * tile + 2 * t), second = row(8 * tile + 2 * t + 1);
      even_columns[tile] = (first & 0xffff) | second << 16;
      odd_columns[tile] = first >> 16 | (second & 0xffff0000);
    }
    deal(even_columns, warp.lanes + t, 8);
    deal(odd_columns, warp.lanes + 4 + t, 8);
  }
}

}  // namespace

void do_tensor_op(Op op, Warp& warp, unsigned lanes) {
  if (lanes != ALL_LANES) {
    const bool loads = op == Op::ldmatrix || op == Op::ldmatrix_trans;
    emu_fail("%s needs all 32 lanes, but only 0x%08x reach it", loads ? "ldmatrix" : "mma.sync", lanes);
  }
  switch (op) {
    case Op::ldmatrix: return do_ldmatrix(warp);
    case Op::ldmatrix_trans: return do_ldmatrix_transposed(warp);
    case Op::mma_k8_fp16: return do_mma<Half::fp16, 8>(warp);
    case Op::mma_k16_fp16: return do_mma<Half::fp16, 16>(warp);
    default: return do_mma<Half::bf16, 16>(warp);
  }
}

}  // namespace emu

emu::Word emu_mma(emu::Op op, float* c, const unsigned* a, unsigned b0, unsigned b1) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  current->wait_at_mma(op, c, a, b0, b1);
  return yield();
}

emu::Word emu_ldmatrix(bool transpose, unsigned* out, const void* row) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  if (Word(row) % 16 == 0) watch::reads(EMU_CALLER, row, 16);
  current->wait_at_ldmatrix(transpose, out, row);
  return yield();
}
