// mma.sync and ldmatrix. In both, lane l holds part of row (or column) l / 4: the two elements
// from 2 * (l % 4). Each further register is the same place in another 8 by 8 tile.
#include "half_bits.h"
#include "runtime.h"

namespace emu {
namespace {

void need_whole_warp(unsigned lanes, const char* instruction) {
  if (lanes != ALL_LANES) emu_fail("%s needs all 32 lanes, but only 0x%08x reach it", instruction, lanes);
}

// A register of all 32 lanes is an 8 by 8 tile, row by row. Of A a line is a row, and of B a column.
template <Half TYPE>
void unpack(const unsigned (&pairs)[32], float (&tile)[8][8]) {
  unsigned short halves[64];
  memcpy(halves, pairs, sizeof halves);
  float* values = reinterpret_cast<float*>(&tile);
  for (int i = 0; i < 64; ++i) values[i] = TYPE == Half::bf16 ? bf16_to_float(halves[i]) : fp16_to_float(halves[i]);
}

template <Half TYPE, int K>
void do_mma(Warp& warp, unsigned lanes) {
  need_whole_warp(lanes, "mma.sync");
  using Row = float __attribute__((vector_size(32)));
  float a[K / 4][8][8], columns[8][8];
  union {
    Row rows[16];
    float at[16][8];
  } b, product;
  for (int tile = 0; tile < K / 4; ++tile) unpack<TYPE>(warp.registers[tile], a[tile]);
  for (int tile = 0; tile < K / 8; ++tile) {
    unpack<TYPE>(warp.registers[4 + tile], columns);
    for (int k = 0; k < 8; ++k) {
      for (int n = 0; n < 8; ++n) b.at[8 * tile + k][n] = columns[n][k];
    }
  }
  for (int half = 0; half < 2; ++half) {
    Row sums[8] = {};
    for (int k = 0; k < K; ++k) {
#pragma GCC unroll 8
      for (int m = 0; m < 8; ++m) sums[m] += a[k / 8 * 2 + half][m][k % 8] * b.rows[k];
    }
    memcpy(product.rows + 8 * half, sums, sizeof sums);
  }
  for (int lane = 0; lane < 32; ++lane) {
    float* c = static_cast<float*>(warp.outputs[lane]);
    const float *upper = &product.at[lane / 4][2 * (lane % 4)], *lower = &product.at[8 + lane / 4][2 * (lane % 4)];
    const float sums[] = {c[0] + upper[0], c[1] + upper[1], c[2] + lower[0], c[3] + lower[1]};
    memcpy(c, sums, sizeof sums);
  }
}

// Lanes 8t to 8t + 7 supply the rows of tile t.
template <bool TRANSPOSE>
void do_ldmatrix(Warp& warp, unsigned lanes) {
  need_whole_warp(lanes, "ldmatrix");
  for (int lane = 0; lane < 32; ++lane) {
    unsigned* out = static_cast<unsigned*>(warp.outputs[lane]);
    const int line = lane / 4, at = 2 * (lane % 4);
    for (int tile = 0; tile < 4; ++tile) {
      const auto* t = warp.rows + 8 * tile;
      out[tile] = TRANSPOSE ? t[at][line] | unsigned(t[at + 1][line]) << 16
                            : t[line][at] | unsigned(t[line][at + 1]) << 16;
    }
  }
}

}  // namespace
}  // namespace emu

void emu_mma(emu::Half type, int k, float* c, const unsigned* a, const unsigned* b) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  Warp& warp = own_warp();
  const unsigned lane = own_lane();
  warp.outputs[lane] = c;
  warp.registers[0][lane] = a[0], warp.registers[1][lane] = a[1], warp.registers[4][lane] = b[0];
  if (k == 16) warp.registers[2][lane] = a[2], warp.registers[3][lane] = a[3], warp.registers[5][lane] = b[1];
  const WarpOp op = type == Half::bf16 ? do_mma<Half::bf16, 16>
                    : k == 16          ? do_mma<Half::fp16, 16>
                                       : do_mma<Half::fp16, 8>;
  join_warp(op, ALL_LANES);
}

void emu_ldmatrix(bool transpose, unsigned* out, const void* row) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  if (reinterpret_cast<unsigned long>(row) % 16) emu_fail("ldmatrix needs rows aligned to 16 bytes");
  watch::reads(EMU_CALLER, row, 16);
  own_warp().outputs[own_lane()] = out;
  memcpy(own_warp().rows[own_lane()], row, 16);
  join_warp(transpose ? do_ldmatrix<true> : do_ldmatrix<false>, ALL_LANES);
}
