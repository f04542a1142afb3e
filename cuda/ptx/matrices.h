// Tensor cores. All fragments but those of m8n8k4 have one layout. A line is a row of A or C, or a column of B.
// A tile is 8 lines, in which lane l holds a run of line l / 4: a register's worth of A or B, or two elements
// of C. Tiles go down the lines first, and then along them. wmma's layout is the card's secret, so it has the same.
#pragma once

#include "floats.h"
#include "integers.h"
#include "warps.h"

namespace emu::ptx {

struct Spot {
  int line, along;
};

template <int LINES, int RUN>
EMU_INLINE Spot spot(int lane, int element) {
  const int tile = element / RUN;
  return {tile % (LINES / 8) * 8 + lane / 4, (tile / (LINES / 8) * 4 + lane % 4) * RUN + element % RUN};
}

// How element i of a fragment is read and written, and the type that its products are summed in.
namespace element {

template <class Stored, class Summed, int BIT_COUNT = 8 * sizeof(Stored)>
struct Plain {
  using Sum = Summed;
  static constexpr int BITS = BIT_COUNT, RUN = BITS < 32 ? 32 / BITS : 1;
  static constexpr bool XOR = false;
  static EMU_INLINE Stored get(const void* fragment, int i) {
    if constexpr (BITS >= 8) return static_cast<const Stored*>(fragment)[i];
    else return extract_bits(static_cast<const Stored*>(fragment)[i / RUN], i % RUN * BITS, BITS);
  }
  static EMU_INLINE void set(void* fragment, int i, Stored value) { static_cast<Stored*>(fragment)[i] = value; }
};

template <class Bits, f32 (*DECODE)(Bits)>
struct Narrow : Plain<Bits, f32> {
  static EMU_INLINE f32 get(const void* fragment, int i) { return DECODE(static_cast<const Bits*>(fragment)[i]); }
};

inline f32 from_tf32(u32 bits) { return as_f32(bits & 0xffffe000); }

using F64 = Plain<f64, f64>;
using F32 = Plain<f32, f32>;
using TF32 = Narrow<u32, from_tf32>;
using BF16 = Narrow<u16, from_bf16>;
using E4M3 = Narrow<u8, from_e4m3>;
using E5M2 = Narrow<u8, from_e5m2>;
using S32 = Plain<s32, s64>;
using S8 = Plain<s8, s32>;
using U8 = Plain<u8, s32>;
using S4 = Plain<s32, s32, 4>;
using U4 = Plain<u32, s32, 4>;
using B1 = Plain<u32, s32, 1>;
struct B1_XOR : B1 {
  static constexpr bool XOR = true;
};
struct F16 : Narrow<u16, from_f16> {
  static EMU_INLINE void set(void* fragment, int i, f32 value) { static_cast<u16*>(fragment)[i] = to_f16(value); }
};
struct S32_SATURATED : S32 {
  static EMU_INLINE void set(void* fragment, int i, s64 value) { S32::set(fragment, i, clamp<s32>(value)); }
};

}  // namespace element

inline void need_whole_warp(u32 lanes) {
  if (lanes != ALL_LANES) emu_fail("a matrix instruction needs all 32 lanes, but only 0x%08x reach it", lanes);
}

// A lane's operands are its registers of A, then B, then C. Those of D replace them.
template <int M, int N, int K, int A_REGISTERS, int B_REGISTERS, class A, class B, class C, class D>
void multiply(void* const* operands, u32 lanes) {
  need_whole_warp(lanes);
  using Sum = typename A::Sum;
  typedef Sum Row __attribute__((vector_size(8 * sizeof(Sum))));
  constexpr int WORD = A::BITS == 64 ? 8 : 4, RESULTS = M * N / 32;
  Sum a[M][K];
  Row b[N / 8][K], product[M][N / 8];
  for (int lane = 0; lane < 32; ++lane) {
    const char* registers = static_cast<char*>(operands[lane]);
    for (int i = 0; i < M * K / 32; ++i) {
      const Spot at = spot<M, A::RUN>(lane, i);
      a[at.line][at.along] = A::get(registers, i);
    }
    for (int i = 0; i < N * K / 32; ++i) {
      const Spot at = spot<N, B::RUN>(lane, i);
      reinterpret_cast<Sum*>(&b[at.line / 8][at.along])[at.line % 8] = B::get(registers + WORD * A_REGISTERS, i);
    }
  }
  for (int m = 0; m < M; ++m) {
    for (int n = 0; n < N / 8; ++n) {
      Row sum = {};
      for (int k = 0; k < K; ++k) {
        if constexpr (A::XOR) sum += a[m][k] ^ b[n][k];
        else sum += a[m][k] * b[n][k];
      }
      product[m][n] = sum;
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    typename C::Sum sums[RESULTS];
    for (int i = 0; i < RESULTS; ++i) {
      const Spot at = spot<M, 2>(lane, i);
      sums[i] = C::get(static_cast<char*>(operands[lane]) + WORD * (A_REGISTERS + B_REGISTERS), i);
      sums[i] += reinterpret_cast<Sum*>(product[at.line])[at.along];
    }
    for (int i = 0; i < RESULTS; ++i) D::set(operands[lane], i, sums[i]);
  }
}

// m8n8k4 on halves is four products. Lanes 4q to 4q + 3 hold the first four lines of product q, and the
// lanes 16 further on hold the others.
template <bool A_BY_COLUMN, bool B_BY_COLUMN, class C, class D>
void multiply_in_quads(void* const* operands, u32 lanes) {
  need_whole_warp(lanes);
  f32 a[4][8][4], b[4][8][4];
  for (int lane = 0; lane < 32; ++lane) {
    const int q = lane / 4 % 4, first = lane / 16 * 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
      (A_BY_COLUMN ? a[q][first + i][t] : a[q][first + t][i]) = element::F16::get(operands[lane], i);
      (B_BY_COLUMN ? b[q][first + t][i] : b[q][first + i][t]) = element::F16::get(operands[lane], 4 + i);
    }
  }
  const auto place = [](int bits, int lane, int i) {
    return bits == 16 ? Spot{lane / 16 * 4 + lane % 4, i} : Spot{lane / 16 * 4 + (i & 2) + (lane & 1), (i & 5) + (lane & 2)};
  };
  f32 sums[4][8][8];
  for (int lane = 0; lane < 32; ++lane) {
    for (int q = lane / 4 % 4, i = 0; i < 8; ++i) {
      const Spot at = place(C::BITS, lane, i);
      f32& sum = sums[q][at.line][at.along] = C::get(static_cast<u32*>(operands[lane]) + 4, i);
      for (int k = 0; k < 4; ++k) sum += a[q][at.line][k] * b[q][at.along][k];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 8; ++i) D::set(operands[lane], i, sums[lane / 4 % 4][place(D::BITS, lane, i).line][place(D::BITS, lane, i).along]);
  }
}

// Only the first 8 * COUNT lanes have a row to supply.
template <int COUNT>
EMU_INLINE void load_matrices(bool transposed, u32 (&registers)[4], const void* row) {
  alignas(16) const char unused[16] = {};
  emu_ldmatrix(transposed, registers, COUNT == 4 || lane() < 8 * COUNT ? row : unused);
}

EMU_INLINE u32 transpose(u32 pair) {
  const Gathered tile(ALL_LANES, pair);
  const int from = lane() % 4 * 8 + lane() / 8, shift = lane() / 4 % 2 * 16;
  return pack(tile.values[from] >> shift, tile.values[from + 4] >> shift);
}

#ifdef EMU_SANITIZE
#define PTX_ACCESSES EMU_INLINE  // so that each access has the line of its instruction
#else
#define PTX_ACCESSES __attribute__((noinline))
#endif

// wmma's load or store of LINES lines of LENGTH elements, which in memory are side by side if ALONG. Which lane
// touches what is not the user's to know, so the warp meets before and after. Returns false if misaligned.
template <bool STORE, int LINES, int LENGTH, int BITS, int RUN, bool ALONG>
PTX_ACCESSES bool move_fragment(void* fragment, char* matrix, u64 stride) {
  if (u64(matrix) % 16 || stride * BITS % 128) return false;
  constexpr int STEP = ALONG ? RUN : 1, BYTES = STEP * BITS / 8;
  const int own_lane = lane();
  emu_collective(ALL_LANES, [](void* const*, u32 lanes) { need_whole_warp(lanes); }, nullptr);
  for (int i = 0; i < LINES * LENGTH / 32; i += STEP) {
    const Spot at = spot<LINES, RUN>(own_lane, i);
    char* memory = matrix + (ALONG ? at.line * stride + at.along : at.along * stride + at.line) * BITS / 8;
    char* registers = static_cast<char*>(fragment) + i * BITS / 8;
#ifdef EMU_SANITIZE
    STORE ? emu_writes(memory, BYTES, false) : emu_reads(memory, BYTES, false);
#endif
    __builtin_memcpy(STORE ? memory : registers, STORE ? registers : memory, BYTES);
  }
  emu_ballot(ALL_LANES, 0);
  return true;
}

}  // namespace emu::ptx
