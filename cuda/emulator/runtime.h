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

struct Warp;

// Done once for a warp, with the operands of each lane in `lanes`.
using WarpOp = void (*)(Warp& warp, unsigned lanes);

struct Thread {
  Fiber fiber;
  uint3 index;
  int rank;  // within the thread block
  WarpOp op;
  unsigned mask;
};

struct Warp {
  unsigned runnable, at_op, at_barrier, asleep;  // a lane in none of these has exited
  bool mixed;                                    // whether the lanes at an operation may differ in which one

  // By lane, and side by side, so that an operation can take them a vector at a time.
  Word values[32], results[32];
  int sources[32];
  void* outputs[32];
  alignas(64) unsigned registers[6][32];  // of an mma: a, then b
  alignas(64) unsigned short rows[32][8];  // of an ldmatrix
};

inline Thread threads[MAX_THREADS], host, *current = &host;
inline Warp warps[MAX_THREADS / 32];
inline char* stacks[MAX_THREADS];
inline int thread_count, warp_count;
inline int idle_rounds;  // how often sleepers have been woken since anything that they wait for happened

// The lanes of warp `w` that the thread block has.
inline unsigned lanes_of(int w) { return thread_count - 32 * w >= 32 ? ALL_LANES : (1u << thread_count % 32) - 1; }

inline uint3 unravel(unsigned long index, dim3 shape) {
  return {unsigned(index % shape.x), unsigned(index / shape.x % shape.y), unsigned(index / shape.x / shape.y)};
}

// Ends the launch, which then returns this message.
[[noreturn]] void abandon(const char* message);

// Parks the thread until every live lane in `mask` has come to the same operation. Returns its result.
Word join_warp(WarpOp op, unsigned mask);

// Parks the thread until the others have run as far as they can.
void sleep_a_round();

inline Warp& own_warp() { return warps[unsigned(current->rank) / 32]; }
inline unsigned own_lane() { return unsigned(current->rank) % 32; }

// Forgets the thread's asynchronous copies.
void reset_copies(int rank);
unsigned copies_issued();                    // by the running thread
void land_copies(int rank, unsigned count);  // that thread's first `count`
void reset_waits();

template <class Visit>
void for_lanes(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

}  // namespace emu
