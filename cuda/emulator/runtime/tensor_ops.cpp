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
using Quad = Vector<unsigned, 4>::Type;

enum class Half { fp16, bf16 };

void need_whole_warp(unsigned lanes, const char* instruction) {
  if (lanes != ALL_LANES) emu_fail("%s needs all 32 lanes, but only 0x%08x reach it", instruction, lanes);
}

// The 16-bit element in the high half of each word. As in half_bits.h, but for eight at a time.
template <Half TYPE>
EMU_INLINE void widen(Floats& out, const Words& high) {
  if (TYPE == Half::bf16) return void(out = Floats(high));
  const Words shifted = (high & 0x7fff0000) >> 3, infinite = Words((high & 0x7c000000) == 0x7c000000);
  out = Floats((high & 0x80000000) | Words(Floats(shifted) * 0x1p112f) | (infinite & 0x7f800000));
}

// Lanes leave their registers transposed, so tile[k] is element k of all eight rows of A, or columns of B.
template <Half TYPE>
EMU_INLINE void unpack(const unsigned (&pairs)[4][8], Floats* tile) {
#pragma GCC unroll 4
  for (int t = 0; t < 4; ++t) {
    const Words words = *reinterpret_cast<const Words*>(pairs[t]);
    widen<TYPE>(tile[2 * t], words << 16);
    widen<TYPE>(tile[2 * t + 1], words & 0xffff0000);
  }
}

template <Half TYPE, int K>
void do_mma(Warp& warp, unsigned lanes) {
  need_whole_warp(lanes, "mma.sync");
  alignas(32) Floats a[2][K], b[K];
  alignas(32) float product[2][8][8];
  for (int tile = 0; tile < K / 4; ++tile) unpack<TYPE>(warp.registers[tile], &a[tile % 2][tile / 2 * 8]);
  for (int tile = 0; tile < K / 8; ++tile) unpack<TYPE>(warp.registers[4 + tile], &b[8 * tile]);
  for (int half = 0; half < 2; ++half) {
    Floats sums[8] = {};
#pragma GCC unroll 2
    for (int k = 0; k < K; ++k) {
      const float* column = reinterpret_cast<const float*>(&a[half][k]);
#pragma GCC unroll 8
      for (int m = 0; m < 8; ++m) sums[m] += column[m] * b[k];
    }
#pragma GCC unroll 8
    for (int m = 0; m < 8; ++m) *reinterpret_cast<Floats*>(product[half][m]) = sums[m];
  }
  const Word *upper = reinterpret_cast<const Word*>(product[0]), *lower = reinterpret_cast<const Word*>(product[1]);
#pragma GCC unroll 8
  for (int lane = 0; lane < 32; ++lane) {
    using Fragment = Vector<float, 4>::Type;
    *static_cast<Fragment*>(warp.lanes[lane].output) += Fragment(Vector<Word, 2>::Type{upper[lane], lower[lane]});
  }
}

template <Half TYPE, int K>
EMU_INLINE Word join_mma(float* c, const unsigned* a, unsigned b0, unsigned b1) {
  Thread& thread = *current;
  unsigned* const registers = thread.registers;
  thread.output = c;
  for (int i = 0; i < K / 4; ++i) registers[32 * i] = a[i];
  registers[32 * 4] = b0, registers[32 * 5] = b1;
  return join_warp(do_mma<TYPE, K>, ALL_LANES);
}

// Element i of each of four tiles goes to lane `first + i * step`.
EMU_INLINE void deal(const Quad (&tiles)[4], const Thread* first, int step) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) *static_cast<Quad*>(first[i * step].output) = Quad{tiles[0][i], tiles[1][i], tiles[2][i], tiles[3][i]};
}

// Lanes 8t to 8t + 7 supply the rows of tile t.
void do_ldmatrix(Warp& warp, unsigned lanes) {
  need_whole_warp(lanes, "ldmatrix");
  const auto row = [&](int lane) { return *reinterpret_cast<const Quad*>(warp.lanes[lane].row); };
  for (int line = 0; line < 8; ++line) deal({row(line), row(8 + line), row(16 + line), row(24 + line)}, warp.lanes + 4 * line, 1);
}

void do_ldmatrix_transposed(Warp& warp, unsigned lanes) {
  need_whole_warp(lanes, "ldmatrix");
  const auto row = [&](int lane) { return *reinterpret_cast<const Quad*>(warp.lanes[lane].row); };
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
}  // namespace emu

emu::Word emu_mma_k8_fp16(float* c, unsigned a0, unsigned a1, unsigned b) {
  emu::watch::arrives(EMU_CALLER, emu::watch::Meeting::matrix);
  const unsigned a[] = {a0, a1};
  return emu::join_mma<emu::Half::fp16, 8>(c, a, b, 0);
}

emu::Word emu_mma_k16_fp16(float* c, const unsigned* a, unsigned b0, unsigned b1) {
  emu::watch::arrives(EMU_CALLER, emu::watch::Meeting::matrix);
  return emu::join_mma<emu::Half::fp16, 16>(c, a, b0, b1);
}

emu::Word emu_mma_k16_bf16(float* c, const unsigned* a, unsigned b0, unsigned b1) {
  emu::watch::arrives(EMU_CALLER, emu::watch::Meeting::matrix);
  return emu::join_mma<emu::Half::bf16, 16>(c, a, b0, b1);
}

emu::Word emu_ldmatrix(bool transpose, unsigned* out, const void* row) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  if (reinterpret_cast<unsigned long>(row) % 16) emu_fail("ldmatrix needs rows aligned to 16 bytes");
  watch::reads(EMU_CALLER, row, 16);
  current->output = out;
  memcpy(current->row, row, 16);
  return join_warp(transpose ? do_ldmatrix_transposed : do_ldmatrix, ALL_LANES);
}
