// The state of the thread block that is running, shared by the runtime's files.
#pragma once

#define EMU_RUNTIME
#include <string.h>

#include "abi.h"
#include "fiber.h"
#include "watch.h"

namespace emu {

constexpr int MAX_THREADS = 1024;
constexpr int MAX_DYNAMIC_SHARED = 256 * 1024;
constexpr long STACK_BYTES = 256 * 1024;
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
  bool mixed;                            // whether the lanes at an operation may differ in which one
  void* operands[32];
};

inline Thread threads[MAX_THREADS], host, *current = &host;
inline Warp warps[MAX_THREADS / 32];
inline char* stacks[MAX_THREADS];
inline int thread_count, warp_count;

// The lanes of warp `w` that the thread block has.
inline unsigned lanes_of(int w) { return thread_count - 32 * w >= 32 ? ALL_LANES : (1u << thread_count % 32) - 1; }

inline uint3 unravel(unsigned long index, dim3 shape) {
  return {unsigned(index % shape.x), unsigned(index / shape.x % shape.y), unsigned(index / shape.x / shape.y)};
}

// Ends the launch, which then returns this message.
[[noreturn]] void abandon(const char* message);

// Parks the thread until every live lane in `mask` has come to the same operation.
void join_warp(WarpOp op, unsigned mask, void* operands);

// Forgets the thread's asynchronous copies.
void reset_copies(int rank);

template <class Visit>
void for_lanes(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

}  // namespace emu
