// cp.async at its most awkward: the destination is poisoned when the copy is issued, and is
// filled only by the wait that covers its group. A missing wait therefore reads NaN.
#include "runtime.h"

namespace emu {
namespace {

constexpr unsigned MAX_PENDING = 256;

struct Copy {
  void* shared;
  const void* global;
  short source_bytes, bytes;  // the rest is filled with zeros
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

unsigned copies_issued() { return queues[current->rank].issued; }

void land_copies(int rank, unsigned count) {
  for (Queue& queue = queues[rank]; queue.done < count; ++queue.done) {
    const Copy& copy = copies[rank][queue.done % MAX_PENDING];
    watch::copy_lands(copy.shared, copy.bytes);
    if (copy.source_bytes == 16) {
      memcpy(copy.shared, copy.global, 16);
    } else {
      memset(copy.shared, 0, copy.bytes);
      if (copy.source_bytes) memcpy(copy.shared, copy.global, copy.source_bytes);
    }
  }
}

}  // namespace emu

void emu_cp_async(void* shared, const void* global, int source_bytes, int bytes) {
  using namespace emu;
  watch::copy_starts(EMU_CALLER, shared, global, source_bytes, bytes);
  if ((reinterpret_cast<unsigned long>(shared) | reinterpret_cast<unsigned long>(global)) & (bytes - 1)) {
    emu_fail("cp.async needs addresses aligned to %d bytes", bytes);
  }
  if (unsigned(source_bytes) > unsigned(bytes)) emu_fail("a cp.async of %d bytes cannot read %d", bytes, source_bytes);
  Queue& queue = queues[current->rank];
  if (queue.issued - queue.done == MAX_PENDING) emu_fail("a thread has %u cp.async copies pending", MAX_PENDING);
  copies[current->rank][queue.issued++ % MAX_PENDING] = {shared, global, short(source_bytes), short(bytes), queue.open_group};
  bytes == 16 ? memset(shared, POISON, 16) : memset(shared, POISON, bytes);
}

void emu_cp_async_commit() { ++emu::queues[emu::current->rank].open_group; }

void emu_cp_async_wait(int pending_groups) {
  using namespace emu;
  const Queue& queue = queues[current->rank];
  unsigned count = queue.done;
  while (count != queue.issued && copies[current->rank][count % MAX_PENDING].group < queue.open_group - pending_groups) ++count;
  land_copies(current->rank, count);
}
