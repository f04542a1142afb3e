// Runs one thread block on one host thread, with a fiber for each of its threads.
//
// Each warp runs as far as it can before the next one starts. Lanes park at a warp operation,
// which is then done once for all of them, and warps park at __syncthreads. A warp is therefore
// far ahead of its neighbour, and a missing barrier gives a wrong answer every time.
#include <stdarg.h>
#include <stdio.h>

#include <atomic>
#include <utility>

#include "runtime.h"

EMU_PER_WORKER uint3 threadIdx, blockIdx;
EMU_PER_WORKER dim3 blockDim, gridDim;
#ifdef EMU_SANITIZE
alignas(1024) char emu_dynamic_shared[emu::MAX_DYNAMIC_SHARED];
#endif

namespace emu {

EMU_PER_WORKER Thread* current = &first_worker.host;

namespace {

bool is_converged(const Warp& warp) {
  const unsigned *ops = warp.operands.words[Operands::OP][0], *masks = warp.operands.words[Operands::MASK][0];
  unsigned differences = 0;
  for (int i = 0; i < 32; ++i) differences |= (ops[i] ^ ops[0]) | (masks[i] ^ masks[0]);
  return !differences;
}

// Does one warp operation that all of its lanes have reached, if there is one.
bool finish_op(Warp& warp) {
  const unsigned live = warp.at_op | warp.at_barrier | warp.asleep;
  for (unsigned left = warp.at_op; left;) {
    const Thread& first = warp.lanes[__builtin_ctz(left)];
    unsigned here = left;
    if (!is_converged(warp)) {
      for_lanes(left, [&](int lane) { here &= ~(unsigned(!warp.lanes[lane].waits_with(first)) << lane); });
    }
    if ((first.mask() & live & ~here) == 0) {
      watch::warp_meets(first.rank / 32, here, first.mask());
      do_op(first.op(), warp, here);
      warp.at_op &= ~here;
      warp.runnable = here;
      return true;
    }
    left &= ~here;
  }
  return false;
}

bool wake_sleepers(Worker& own) {
  bool any = false;
  for (int w = 0; w < own.warp_count; ++w) {
    any |= (own.warps[w].runnable = own.warps[w].asleep) != 0;
    own.warps[w].asleep = 0;
  }
  own.idle_rounds += any;
  return any;
}

// Lets every thread past the barrier. Returns false if none is there: the block has ended.
bool open_barrier(Worker& own) {
  watch::block_meets();
  bool any = false;
  for (int w = 0; w < own.warp_count; ++w) {
    any |= (own.warps[w].runnable = own.warps[w].at_barrier) != 0;
    own.warps[w].at_barrier = 0;
  }
  for (int rank = 0; any && rank < own.thread_count; ++rank) own.threads[rank].fiber.result = own.votes;
  own.votes = own.idle_rounds = 0;
  return any;
}

// Returns the round's first lane. Each is taken to stop at a warp operation, unless it says otherwise.
Thread& start_round(Warp& warp, bool reversed) {
  const unsigned lanes = warp.runnable;
  if (lanes != warp.linked) {
    Thread* previous = nullptr;
    for_lanes(warp.linked = lanes, [&](int lane) {
      Thread& thread = warp.lanes[lane];
      thread.next = reversed ? previous : nullptr;
      if (previous && !reversed) previous->next = &thread;
      previous = &thread;
    });
  }
  warp.at_op |= lanes;
  warp.runnable = 0;
  return warp.lanes[reversed ? 31 - __builtin_clz(lanes) : __builtin_ctz(lanes)];
}

Thread& next_thread(Worker& own, int w) {
  for (;;) {
    for (; 0 <= w && w < own.warp_count; w += own.reversed ? -1 : 1) {
      Warp& warp = own.warps[w];
      if (warp.runnable || finish_op(warp)) return start_round(warp, own.reversed);
      if (warp.at_op && !warp.asleep) {
        watch::warp_is_stuck(w);
        emu_fail("lanes 0x%08x of warp %d wait at a warp operation that other lanes never reach", warp.at_op, w);
      }
    }
    if (!wake_sleepers(own) && !open_barrier(own)) return own.host;
    w = own.reversed ? own.warp_count - 1 : 0;
  }
}

// Stops the thread at something other than a warp operation. Returns its bit.
EMU_INLINE unsigned leave_ops() {
  const unsigned bit = 1u << current->lane();
  current->warp->at_op &= ~bit;
  return bit;
}

// A fiber outlives its thread, and waits here for one of the next thread block. If the next lane has yet to
// start, the two trade fibers, so that threads which never wait share one stack, and need no switch.
void serve_threads() {
  Worker& own = *worker;
  for (;;) {
    Thread& thread = *current;
    thread.queue = {thread.queue.copies};
    thread.polls = 0;
    own.module->call(own.arguments);
    watch::thread_exits();
    leave_ops();
    if (Thread* next = thread.next; Fiber::MOVABLE && !watch::ON && next && thread.warp->in_first_round) {
      thread.fiber = next->fiber;
      std::swap(own.stacks[thread.rank], own.stacks[next->rank]);
      current = next, threadIdx = next->index;
    } else {
      yield();
    }
  }
}

// It is poisoned when a thread block first asks for it, which one with no work never does.
char* own_dynamic_shared() {
  if (worker->unpoisoned) memset(worker->dynamic_shared, POISON, std::exchange(worker->unpoisoned, 0));
  return worker->dynamic_shared;
}

void start_fiber(Worker& own, int rank) {
  Thread& thread = own.threads[rank];
  thread.rank = rank;
  thread.warp = &own.warps[rank / 32];
  thread.warp->lanes = &thread - thread.lane();
  thread.quad = thread.warp->operands.quads[rank % 32];
  thread.words = &thread.warp->operands.words[0][rank % 4][rank % 32 / 4];
  thread.queue.copies = &own.copies[rank / 32][0][rank % 32];
  // Staggered tops keep the stacks out of each other's cache sets.
  thread.fiber.start(own.stacks[rank], STACK_BYTES - rank % 32 * 448, serve_threads);
}

}  // namespace

bool prepare_threads(const Module& module, const Launch& launch, const char* arguments) {
  Worker& own = *worker;
  gridDim = launch.grid, blockDim = launch.block;
  own.module = &module, own.arguments = arguments, own.reversed = launch.reverse;
  own.thread_count = blockDim.x * blockDim.y * blockDim.z;
  own.warp_count = (own.thread_count + 31) / 32;
  if (!take_stacks(own)) return false;
  // A parked fiber may hold the addresses of thread-local variables, so it cannot go on under another host thread.
  if (std::exchange(own.started_on, &current) != &current) own.started = 0;
  for (; own.started < own.thread_count; ++own.started) start_fiber(own, own.started);
  Thread* thread = own.threads;
  for (unsigned z = 0; z < launch.block.z; ++z) {
    for (unsigned y = 0; y < launch.block.y; ++y) {
      for (unsigned x = 0; x < launch.block.x; ++x) thread++->index = {x, y, z};
    }
  }
  for (int w = 0; w < own.warp_count; ++w) own.warps[w].linked = 0;
  return true;
}

void run_block(unsigned dynamic_shared) {
  Worker& own = *worker;
  own.unpoisoned = dynamic_shared;
  if (watch::ON || own.module->serial) own_dynamic_shared();
  if (!watch::ON) memset(own.module->shared_anchor() + own.module->shared_offset, POISON, own.module->shared_bytes);
  watch::block_starts();
  for (int w = 0; w < own.warp_count; ++w) {
    own.warps[w].runnable = lanes_of(w);
    own.warps[w].at_op = own.warps[w].at_barrier = own.warps[w].asleep = 0;
    own.warps[w].in_first_round = true;
  }
  memset(own.named, 0, sizeof own.named);
  own.votes = own.promise_count = own.idle_rounds = 0;
  switch_to(next_thread(own, own.reversed ? own.warp_count - 1 : 0));
}

Thread& end_round() {
  current->warp->in_first_round = false;
  return next_thread(*worker, unsigned(current->rank) / 32);
}

__attribute__((noinline)) Word switch_after_round() {
  Thread& next = end_round();
  return &next == current ? next.fiber.result : switch_to(next);
}

void sleep_a_round() {
  current->warp->asleep |= leave_ops();
  yield();
}

void abandon(const char* message) {
  snprintf(worker->failure, sizeof worker->failure, "%s", message);
  worker->started = 0;  // the fibers are left in the middle of their threads
  switch_to(worker->host);
  __builtin_unreachable();
}

}  // namespace emu

emu::Word emu_barrier(int vote, int line) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::barrier, line);
  if (vote) ++worker->votes;
  current->warp->at_barrier |= leave_ops();
  return yield();
}

char* emu_own_dynamic_shared(emu::Module* module) noexcept {
  if (emu::in_kernel()) return emu::own_dynamic_shared();
  module->serial = true;  // a pointer at file scope is set once, as the library is loaded
  return emu::first_worker.dynamic_shared;
}

void emu_fence() {
  emu::watch::fence();
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void emu_fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  char what[400];
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  emu::watch::fails(EMU_CALLER, what);
  char message[512];
  snprintf(message, sizeof message, "%s (in block (%u, %u, %u))", what, blockIdx.x, blockIdx.y, blockIdx.z);
  emu::abandon(message);
}
