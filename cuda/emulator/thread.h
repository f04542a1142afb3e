// A kernel's thread: how it hands its operands to a warp operation, and gives way to the next lane.
// The runtime does both for any kernel. For the tensor cores, a kernel does them inline where it can.
#pragma once

#include "abi.h"
#include "fiber.h"

namespace emu {

// A warp's operands lie side by side, so that an operation can take them a vector at a time.
struct alignas(64) Operands {
  unsigned quads[32][4];  // by lane: its registers of A, or its row of an ldmatrix
  enum { B0, B1, OP, MASK };
  unsigned words[4][4][8];  // each of those, by lane % 4 and lane / 4
};

// The cp.async copies of a thread that have yet to land.
struct CopyQueue {
  struct Copy* copies;
  unsigned done, issued;
  int open_group;
};

struct alignas(64) Thread {
  Fiber fiber;
  Thread* next;            // in the warp's round; null after its last lane
  unsigned *quad, *words;  // its own of the warp's operands
  void* output;
  uint3 index;
  int rank;  // within the thread block
  Word value;
  int source;  // of a shuffle
  unsigned polls;
  struct Warp* warp;
  CopyQueue queue;

  unsigned lane() const { return unsigned(rank) % 32; }
  unsigned mask() const { return words[32 * Operands::MASK]; }
  Op op() const { return Op(words[32 * Operands::OP]); }
  bool waits_with(const Thread& other) const { return op() == other.op() && mask() == other.mask(); }

  // Pointers are read ahead of any store, which the compiler has to assume could change them.
  EMU_INLINE void wait_at(Op op, unsigned mask) {
    unsigned* const own = words;
    own[32 * Operands::OP] = unsigned(op), own[32 * Operands::MASK] = mask;
  }

  EMU_INLINE void wait_at_mma(Op op, float* c, const unsigned* a, unsigned b0, unsigned b1) {
    unsigned *const own_quad = quad, *const own = words;
    wait_at(op, ~0u);
    __builtin_memcpy(own_quad, a, 16);
    own[32 * Operands::B0] = b0, own[32 * Operands::B1] = b1;
    output = c;
  }

  EMU_INLINE void wait_at_ldmatrix(bool transpose, unsigned* out, const void* row) {
    if (reinterpret_cast<unsigned long>(row) % 16) emu_fail("ldmatrix needs rows aligned to 16 bytes");
    unsigned* const own_quad = quad;
    wait_at(transpose ? Op::ldmatrix_trans : Op::ldmatrix, ~0u);
    __builtin_memcpy(own_quad, row, 16);
    output = out;
  }
};

extern EMU_PER_WORKER __attribute__((visibility("default"))) Thread* current;
__attribute__((visibility("default"))) Thread& end_round();  // returns the next to run

#ifdef EMU_INLINE_SWITCH

template <class Wait>
EMU_INLINE void take_turns(Wait wait) {
  Thread *const own = current, *next = own->next;
  wait(*own);
  if (__builtin_expect(!next, 0)) next = &end_round();
  current = next;
  own->fiber.switch_inline<__builtin_offsetof(Thread, index)>(next->fiber);
}

EMU_INLINE void mma(Op op, float* c, const unsigned* a, unsigned b0, unsigned b1) {
  take_turns([&](Thread& own) { own.wait_at_mma(op, c, a, b0, b1); });
}

EMU_INLINE void ldmatrix(bool transpose, unsigned* out, const void* row) {
  take_turns([&](Thread& own) { own.wait_at_ldmatrix(transpose, out, row); });
}

#else

EMU_INLINE void mma(Op op, float* c, const unsigned* a, unsigned b0, unsigned b1) { emu_mma(op, c, a, b0, b1); }
EMU_INLINE void ldmatrix(bool transpose, unsigned* out, const void* row) { emu_ldmatrix(transpose, out, row); }

#endif

}  // namespace emu
