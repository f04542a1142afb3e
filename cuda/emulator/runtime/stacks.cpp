// The fibers' stacks. A stack and its guard are two mappings, of the 65,530 that Linux allows a process, so the
// helpers borrow theirs from one stock. Between launches they keep half of it at most, in equal shares.
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "runtime.h"

namespace emu {
namespace {

constexpr int STOCK = 16384;

std::mutex lending;
char* returned[STOCK];
int returned_count, lent_count;

const int lending_at_fork = pthread_atfork([] { lending.lock(); }, [] { lending.unlock(); }, [] { lending.unlock(); });

char* new_stack() {
  void* memory = mmap(0, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  mprotect(memory, GUARD_BYTES, PROT_NONE);
  return static_cast<char*>(memory) + GUARD_BYTES;
}

}  // namespace

bool take_stacks(Worker& own) {
  if (own.stack_count >= own.thread_count) return true;
  const bool borrows = &own != &first_worker;
  std::lock_guard<std::mutex> lock(lending);
  if (borrows && lent_count + own.thread_count - own.stack_count > STOCK) return false;
  for (; own.stack_count < own.thread_count; ++own.stack_count, lent_count += borrows) {
    char* stack = borrows && returned_count ? returned[--returned_count] : new_stack();
    if (!(own.stacks[own.stack_count] = stack)) return false;
  }
  return true;
}

void return_stacks(Worker& own, unsigned helpers) {
  const int share = STOCK / 2 / helpers;
  if (own.stack_count <= share) return;
  std::lock_guard<std::mutex> lock(lending);
  for (; own.stack_count > share; --lent_count) returned[returned_count++] = own.stacks[--own.stack_count];
  own.started = std::min(own.started, share);
}

}  // namespace emu
