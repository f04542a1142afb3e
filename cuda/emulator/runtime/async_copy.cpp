// cp.async at its most awkward: the destination is poisoned when the copy is issued, and is
// filled only by the wait that covers its group. A missing wait therefore reads NaN.
#include "runtime.h"

namespace emu {
namespace {

// The entries of a warp's lanes lie side by side.
Copy& entry(const CopyQueue& queue, unsigned number) { return queue.copies[number % MAX_PENDING_COPIES * 32]; }

// In words, which takes no call. `bytes` is 4, 8 or 16.
void fill(void* target, int byte, int bytes) {
  const unsigned word = byte * 0x01010101u;
  unsigned* words = static_cast<unsigned*>(target);
  if (bytes == 16) words[0] = words[1] = words[2] = words[3] = word;
  else words[0] = words[bytes / 8] = word;
}

}  // namespace
}  // namespace emu

void emu::land_copies(Thread& thread, unsigned count) {
  for (CopyQueue& queue = thread.queue; queue.done < count; ++queue.done) {
    const Copy& copy = entry(queue, queue.done);
    watch::copy_lands(copy.shared, copy.bytes);
    if (copy.source_bytes == 16) {
      memcpy(copy.shared, copy.global, 16);
    } else {
      fill(copy.shared, 0, copy.bytes);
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
  entry(queue, queue.issued++) = {shared, global, short(source_bytes), short(bytes), queue.open_group};
  if (source_bytes) __builtin_prefetch(global);
  fill(shared, POISON, bytes);
}

void emu_cp_async_commit() { ++emu::current->queue.open_group; }

void emu_cp_async_wait(int pending_groups) {
  using namespace emu;
  CopyQueue& queue = current->queue;
  unsigned count = queue.done;
  while (count != queue.issued && entry(queue, count).group < queue.open_group - pending_groups) ++count;
  land_copies(*current, count);
  if (queue.done == queue.issued && !worker->promise_count) queue.done = queue.issued = 0;  // so as to reuse cache lines
}
