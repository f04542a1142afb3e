// cp.async at its most awkward: the destination is poisoned when the copy is issued, and is
// filled only by the wait that covers its group. A missing wait therefore reads NaN.
#include "runtime.h"

void emu::land_copies(Thread& thread, unsigned count) {
  for (CopyQueue& queue = thread.queue; queue.done < count; ++queue.done) {
    const Copy& copy = queue.copies[queue.done % MAX_PENDING_COPIES];
    watch::copy_lands(copy.shared, copy.bytes);
    if (copy.source_bytes == 16) {
      memcpy(copy.shared, copy.global, 16);
    } else {
      memset(copy.shared, 0, copy.bytes);
      if (copy.source_bytes) memcpy(copy.shared, copy.global, copy.source_bytes);
    }
  }
}

void emu_cp_async(void* shared, const void* global, int source_bytes, int bytes) {
  using namespace emu;
  watch::copy_starts(EMU_CALLER, shared, global, source_bytes, bytes);
  if ((reinterpret_cast<unsigned long>(shared) | reinterpret_cast<unsigned long>(global)) & (bytes - 1)) {
    emu_fail("cp.async needs addresses aligned to %d bytes", bytes);
  }
  if (unsigned(source_bytes) > unsigned(bytes)) emu_fail("a cp.async of %d bytes cannot read %d", bytes, source_bytes);
  CopyQueue& queue = current->queue;
  if (queue.issued - queue.done == MAX_PENDING_COPIES) emu_fail("a thread has %u cp.async copies pending", MAX_PENDING_COPIES);
  queue.copies[queue.issued++ % MAX_PENDING_COPIES] = {shared, global, short(source_bytes), short(bytes), queue.open_group};
  bytes == 16 ? memset(shared, POISON, 16) : memset(shared, POISON, bytes);
}

void emu_cp_async_commit() { ++emu::current->queue.open_group; }

void emu_cp_async_wait(int pending_groups) {
  using namespace emu;
  CopyQueue& queue = current->queue;
  unsigned count = queue.done;
  while (count != queue.issued && queue.copies[count % MAX_PENDING_COPIES].group < queue.open_group - pending_groups) ++count;
  land_copies(*current, count);
  if (queue.done == queue.issued && !worker->promise_count) queue.done = queue.issued = 0;  // so as to reuse cache lines
}
