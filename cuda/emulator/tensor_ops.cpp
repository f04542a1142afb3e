// mma.sync and ldmatrix. In both, lane l holds part of row (or column) l / 4: the two elements
// from 2 * (l % 4). Each further register is the same place in another 8 by 8 tile.
#include "half_bits.h"
#include "runtime.h"

namespace emu {
namespace {

void need_whole_warp(unsigned lanes, const char* instruction) {
  if (lanes != ALL_LANES) emu_fail("%s needs all 32 lanes, but only 0x%08x reach it", instruction, lanes);
}

struct Mma {
  float* c;
  const unsigned *a, *b;
};

template <Half TYPE>
void unpack(unsigned pair, float& low, float& high) {
  low = TYPE == Half::bf16 ? bf16_to_float(pair) : fp16_to_float(pair);
  high = TYPE == Half::bf16 ? bf16_to_float(pair >> 16) : fp16_to_float(pair >> 16);
}

template <Half TYPE, int K>
void do_mma(void* const* operands, unsigned lanes) {
  need_whole_warp(lanes, "mma.sync");
  using Row = float __attribute__((vector_size(32)));
  float a[16][K];
  union {
    Row rows[16];
    float at[16][8];
  } b, product;
  for (int lane = 0; lane < 32; ++lane) {
    const Mma& own = *static_cast<Mma*>(operands[lane]);
    for (int tile = 0; tile < K / 8; ++tile) {
      const int line = lane / 4, k = 8 * tile + 2 * (lane % 4);
      unpack<TYPE>(own.a[2 * tile], a[line][k], a[line][k + 1]);
      unpack<TYPE>(own.a[2 * tile + 1], a[line + 8][k], a[line + 8][k + 1]);
      unpack<TYPE>(own.b[tile], b.at[k][line], b.at[k + 1][line]);
    }
  }
  for (int m = 0; m < 16; ++m) {
    Row sum = {};
    for (int k = 0; k < K; ++k) sum += a[m][k] * b.rows[k];
    product.rows[m] = sum;
  }
  for (int lane = 0; lane < 32; ++lane) {
    float* c = static_cast<Mma*>(operands[lane])->c;
    for (int i = 0; i < 4; ++i) c[i] += product.at[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2];
  }
}

struct Ldmatrix {
  unsigned* out;
  const void* row;
};

template <bool TRANSPOSE>
void do_ldmatrix(void* const* operands, unsigned lanes) {
  need_whole_warp(lanes, "ldmatrix");
  unsigned short rows[32][8];  // lanes 8t to 8t + 7 supply the rows of tile t
  for (int lane = 0; lane < 32; ++lane) memcpy(rows[lane], static_cast<Ldmatrix*>(operands[lane])->row, 16);
  for (int lane = 0; lane < 32; ++lane) {
    unsigned* out = static_cast<Ldmatrix*>(operands[lane])->out;
    const int line = lane / 4, at = 2 * (lane % 4);
    for (int tile = 0; tile < 4; ++tile) {
      const auto* t = rows + 8 * tile;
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
  Mma own{c, a, b};
  const WarpOp op = type == Half::bf16 ? do_mma<Half::bf16, 16>
                    : k == 16          ? do_mma<Half::fp16, 16>
                                       : do_mma<Half::fp16, 8>;
  join_warp(op, ALL_LANES, &own);
}

void emu_ldmatrix(bool transpose, unsigned* out, const void* row) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  if (reinterpret_cast<unsigned long>(row) % 16) emu_fail("ldmatrix needs rows aligned to 16 bytes");
  watch::reads(EMU_CALLER, row, 16);
  Ldmatrix own{out, row};
  join_warp(transpose ? do_ldmatrix<true> : do_ldmatrix<false>, ALL_LANES, &own);
}
