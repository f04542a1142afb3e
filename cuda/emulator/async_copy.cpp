// cp.async at its most awkward: the destination is poisoned when the copy is issued, and is
// filled only by the wait that covers its group. A missing wait therefore reads NaN.
#include "runtime.h"

namespace emu {
namespace {

constexpr unsigned MAX_PENDING = 256;

struct Copy {
  void* shared;
  const void* global;
  int source_bytes;
  int group;
};

struct Queue {
  unsigned done, issued;
  int open_group;
};

Queue queues[MAX_THREADS];
Copy copies[MAX_THREADS][MAX_PENDING + 1];  // the spare entry staggers the threads' cache sets

}  // namespace

void reset_copies(int rank) { queues[rank] = {}; }

}  // namespace emu

void emu_cp_async(void* shared, const void* global, int source_bytes) {
  using namespace emu;
  watch::copy_starts(EMU_CALLER, shared, global, source_bytes);
  if ((reinterpret_cast<unsigned long>(shared) | reinterpret_cast<unsigned long>(global)) % 16) {
    emu_fail("cp.async needs addresses aligned to 16 bytes");
  }
  Queue& queue = queues[current->rank];
  if (queue.issued - queue.done == MAX_PENDING) emu_fail("a thread has %u cp.async copies pending", MAX_PENDING);
  copies[current->rank][queue.issued++ % MAX_PENDING] = {shared, global, source_bytes, queue.open_group};
  memset(shared, POISON, 16);
}

void emu_cp_async_commit() { ++emu::queues[emu::current->rank].open_group; }

void emu_cp_async_wait(int pending_groups) {
  using namespace emu;
  for (Queue& queue = queues[current->rank]; queue.done != queue.issued; ++queue.done) {
    const Copy& copy = copies[current->rank][queue.done % MAX_PENDING];
    if (copy.group >= queue.open_group - pending_groups) break;
    watch::copy_lands(copy.shared);
    if (copy.source_bytes) {
      memcpy(copy.shared, copy.global, 16);
    } else {
      memset(copy.shared, 0, 16);
    }
  }
}
