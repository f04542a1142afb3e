// The state of the thread block that is running, shared by the runtime's files.
#pragma once

#define EMU_RUNTIME
#include <string.h>

#include "abi.h"
#include "fiber.h"

namespace emu {

constexpr int MAX_THREADS = 1024;
constexpr int MAX_DYNAMIC_SHARED = 256 * 1024;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int POISON = 0xff;  // as bytes, NaN in every float type

// Done once for a warp. operands[lane] is what that lane passed, for each lane in `lanes`.
using WarpOp = void (*)(void* const* operands, unsigned lanes);

struct Thread {
  Fiber fiber;
  uint3 index;
  int rank;  // within the thread block
  WarpOp op;
  unsigned mask;
};

struct Warp {
  unsigned runnable, at_op, at_barrier;  // a lane in none of these has exited
  void* operands[32];
};

inline Thread* current;

// Parks the thread until every live lane in `mask` has come to the same operation.
void join_warp(WarpOp op, unsigned mask, void* operands);

// Forgets the thread's asynchronous copies.
void reset_copies(int rank);

template <class Visit>
void for_lanes(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

}  // namespace emu
