// The state of a thread block that is running, shared by the runtime's files.
#pragma once

#define EMU_RUNTIME
#include <string.h>

#include "../thread.h"
#include "watch.h"

namespace emu {

constexpr int MAX_THREADS = 1024, MAX_DYNAMIC_SHARED = 256 * 1024;
constexpr int NAMED_BARRIERS = 16, MAX_PROMISES = 16 * MAX_THREADS;
constexpr unsigned MAX_PENDING_COPIES = 256;
constexpr long STACK_BYTES = 256 * 1024, GUARD_BYTES = 64 * 1024;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int POISON = 0xff;  // as bytes, NaN in every float type

// A cp.async that has yet to land.
struct Copy {
  void* shared;
  const void* global;
  short source_bytes, bytes;  // the rest is filled with zeros
  int group;
};

// In a round, each of a warp's runnable lanes runs until it parks or exits.
struct Warp {
  unsigned runnable, at_op, at_barrier, asleep;  // between rounds, a lane in none of these has exited
  unsigned linked;                               // the lanes that Thread::next leads through
  bool in_first_round;
  Thread* lanes;
  Operands operands;
};

struct NamedBarrier {
  int arrived, votes, phase, result;
};

// An arrival at an mbarrier that happens once a thread's first `copies` asynchronous copies have landed.
struct Promise {
  struct Mbarrier* barrier;
  Thread* thread;
  unsigned copies;
};

// What a host thread needs to run thread blocks, one at a time. It starts as zeros, and few pages are ever touched.
struct Worker {
  Thread threads[MAX_THREADS], host;
  Warp warps[MAX_THREADS / 32];
  char* stacks[MAX_THREADS];
  int thread_count, warp_count, stack_count;
  int started;  // threads whose fibers are ready for the next thread block
  Thread** started_on;  // the `current` of the host thread that they last ran on
  int votes;
  unsigned unpoisoned;  // bytes of dynamic shared memory
  int idle_rounds;  // how often sleepers have been woken since anything that they wait for happened
  bool reversed;
  const Module* module;
  const char* arguments;
  char failure[2048];

  NamedBarrier named[NAMED_BARRIERS];
  int promise_count;
  Promise promises[MAX_PROMISES];
  Copy copies[MAX_THREADS / 32][MAX_PENDING_COPIES + 1][32];  // the spare row staggers the warps' cache sets
#ifdef EMU_SANITIZE
  static constexpr char* dynamic_shared = emu_dynamic_shared;
#else
  alignas(1024) char dynamic_shared[MAX_DYNAMIC_SHARED];
#endif
};

inline Worker first_worker;  // of the thread that launches
inline EMU_PER_WORKER Worker* worker = &first_worker;

inline bool in_kernel() { return current != &worker->host; }

// For a signal handler that runs on the stack which it interrupted. In the middle of a switch, this is false.
inline bool on_a_fiber() {
  const char* here = static_cast<const char*>(__builtin_frame_address(0));
  return in_kernel() && static_cast<unsigned long>(here - worker->stacks[current->rank]) < STACK_BYTES;
}

// The lanes of warp `w` that the thread block has.
inline unsigned lanes_of(int w) {
  const int count = worker->thread_count - 32 * w;
  return count >= 32 ? ALL_LANES : (1u << count) - 1;
}

inline uint3 unravel(unsigned long index, dim3 shape) {
  return {unsigned(index % shape.x), unsigned(index / shape.x % shape.y), unsigned(index / shape.x / shape.y)};
}

template <class Visit>
void for_lanes(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

// pool.cpp
// Calls `work` on this thread, and on up to `threads - 1` others if they are free before it returns.
void share_work(unsigned long threads, void (*work)(bool helping));
void stop_others();  // gives them a second to end their thread blocks, and then ends those for them

// stacks.cpp
bool take_stacks(Worker& own);                      // one for each of its threads; false if there are too few
void return_stacks(Worker& own, unsigned helpers);  // those above its share, as one of that many helpers

// crashes.cpp, which the sanitizer does without
void provide_signal_stack();  // for this host thread

// scheduler.cpp
bool prepare_threads(const Module& module, const Launch& launch, const char* arguments);  // false if out of memory
void run_block(unsigned dynamic_shared);
[[noreturn]] void abandon(const char* message);  // ends the thread block, with this failure
void sleep_a_round();                            // parks the thread until the others have run as far as they can

// warp_ops.cpp and tensor_ops.cpp
void do_op(Op op, Warp& warp, unsigned lanes);
void do_tensor_op(Op op, Warp& warp, unsigned lanes);

// async_copy.cpp
void land_copies(Thread& thread, unsigned count);  // its first `count`

// Gives the core to another thread of the block, and returns this one's result once it has it back.
EMU_INLINE Word switch_to(Thread& next) {
  Thread& previous = *current;
  current = &next;
  threadIdx = next.index;
  return previous.fiber.switch_to(next.fiber);
}

Word switch_after_round();

EMU_INLINE Word yield() { return current->next ? switch_to(*current->next) : switch_after_round(); }

// Parks the thread until every live lane in `mask` has come to the same operation. Returns its result.
EMU_INLINE Word join_warp(Op op, unsigned mask) {
  if (mask != ALL_LANES && mask && !(mask >> current->lane() & 1)) {
    emu_fail("lane %d is not in the mask 0x%08x that it passed", current->lane(), mask);
  }
  current->wait_at(op, mask);
  return yield();
}

}  // namespace emu
