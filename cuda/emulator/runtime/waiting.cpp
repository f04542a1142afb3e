// Waits that only some of a thread block take part in: named barriers, mbarriers, and loops that poll memory.
// A waiting thread sleeps until the others have run as far as they can, and then looks again.
#include "runtime.h"

namespace emu {

struct Mbarrier {
  Word pending : 24, expected : 24, phase : 16;
};

namespace {

constexpr int PATIENCE = 1000;  // rounds in which nothing arrives anywhere; a loop of test_wait may give up sooner
constexpr unsigned POLLS_PER_TURN = 64;

void wait_for(const char* what) {
  if (worker->idle_rounds > PATIENCE) emu_fail("deadlock: it waits at %s, where too few threads arrive", what);
  sleep_a_round();
}

void arrive(Mbarrier& barrier, unsigned count) {
  if (count > barrier.pending) emu_fail("more threads arrive at an mbarrier than it expects");
  worker->idle_rounds = 0;
  watch::releases(&barrier);
  if ((barrier.pending -= count)) return;
  barrier.pending = barrier.expected;
  ++barrier.phase;
  watch::phase_ends(&barrier);
}

// As late as can be, when a thread asks whether the phase has ended.
void keep_promises(Mbarrier& barrier) {
  int left = 0;
  for (int i = 0; i < worker->promise_count; ++i) {
    if (const Promise promise = worker->promises[i]; promise.barrier != &barrier) {
      worker->promises[left++] = promise;
    } else {
      land_copies(*promise.thread, promise.copies);
      arrive(barrier, 1);
    }
  }
  worker->promise_count = left;
}

EMU_INLINE Mbarrier& use(void* address) {
  watch::arrives(EMU_CALLER, watch::Meeting::barrier);
  watch::uses_mbarrier(EMU_CALLER, address);
  return *static_cast<Mbarrier*>(address);
}

}  // namespace
}  // namespace emu

void emu_poll() {
  using namespace emu;
  if (++current->polls % POLLS_PER_TURN) return;
  watch::arrives(EMU_CALLER, watch::Meeting::barrier);
  worker->idle_rounds = 0;  // what it waits for is not known, so it may yet come
  sleep_a_round();
}

int emu_named_barrier(unsigned name, int threads, bool wait, int vote) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::barrier);
  if (name >= NAMED_BARRIERS || threads % 32) {
    emu_fail("barrier %u for %d threads: there are %d barriers, which count whole warps", name, threads, NAMED_BARRIERS);
  }
  NamedBarrier& barrier = worker->named[name];
  const int phase = barrier.phase, absent_lanes = current->rank == worker->thread_count - 1 ? -worker->thread_count & 31 : 0;
  worker->idle_rounds = 0;
  watch::releases(&barrier);
  barrier.votes += vote != 0;
  if ((barrier.arrived += 1 + absent_lanes) >= threads) {
    barrier = {0, 0, phase + 1, barrier.votes};
    watch::phase_ends(&barrier);
  }
  if (!wait) return 0;
  while (barrier.phase == phase) wait_for("a named barrier");
  watch::acquires(&barrier);
  return barrier.result;
}

void emu_mbarrier_init(void* barrier, unsigned count) { *static_cast<emu::Mbarrier*>(barrier) = {count, count, 0}; }

emu::Word emu_mbarrier_arrive(void* address, unsigned count, bool drop) {
  using namespace emu;
  Mbarrier& barrier = use(address);
  const Word state = Word(barrier.pending) << 1 | (barrier.phase & 1);
  if (drop) barrier.expected -= count;
  arrive(barrier, count);
  return state;
}

void emu_mbarrier_arrive_on_copies(void* address, bool counted) {
  using namespace emu;
  Mbarrier& barrier = use(address);
  if (worker->promise_count == MAX_PROMISES) emu_fail("%d arrivals of cp.async are pending", MAX_PROMISES);
  barrier.pending += !counted;
  worker->promises[worker->promise_count++] = {&barrier, current, current->queue.issued};
}

bool emu_mbarrier_test(void* address, unsigned parity) {
  using namespace emu;
  Mbarrier& barrier = use(address);
  const auto ended = [&] { return (barrier.phase ^ parity) & 1; };
  if (!ended()) keep_promises(barrier);
  if (!ended()) wait_for("an mbarrier");
  if (ended()) watch::acquires(&barrier);
  return ended();
}
