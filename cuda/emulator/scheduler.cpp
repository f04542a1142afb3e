// Runs a grid: one thread block at a time, one fiber per thread.
//
// Each warp runs as far as it can before the next one starts. Lanes park at a warp operation,
// which is then done once for all of them, and warps park at __syncthreads. A warp is therefore
// far ahead of its neighbour, and a missing barrier gives a wrong answer every time.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#ifdef __linux__
#include <link.h>
extern "C" char* __tls_get_addr(size_t* library_and_offset);  // in the ELF ABI, but in no header
#endif

#include "runtime.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
alignas(1024) char emu_dynamic_shared[emu::MAX_DYNAMIC_SHARED];

namespace emu {
namespace {

constexpr long GUARD_BYTES = 64 * 1024;

pthread_mutex_t launching = PTHREAD_MUTEX_INITIALIZER;
int votes;
bool reversed;
const Module* module;
const char* arguments;
char failure[2048];

// Does one warp operation that all of its lanes have reached, if there is one.
bool finish_op(Warp& warp, const Thread* lanes) {
  const unsigned live = warp.at_op | warp.at_barrier | warp.asleep;
  for (unsigned left = warp.at_op; left;) {
    const Thread& first = lanes[__builtin_ctz(left)];
    unsigned here = left;
    if (warp.mixed) {
      for_lanes(left, [&](int lane) {
        here &= ~(unsigned(lanes[lane].op != first.op || lanes[lane].mask != first.mask) << lane);
      });
    }
    if ((first.mask & live & ~here) == 0) {
      watch::warp_meets(first.rank / 32, here, first.mask);
      first.op(warp, here);
      warp.at_op &= ~here;
      warp.mixed = warp.at_op != 0;
      warp.runnable = here;
      return true;
    }
    left &= ~here;
  }
  return false;
}

bool wake_sleepers() {
  bool any = false;
  for (int w = 0; w < warp_count; ++w) {
    any |= (warps[w].runnable = warps[w].asleep) != 0;
    warps[w].asleep = 0;
  }
  idle_rounds += any;
  return any;
}

// Lets every thread past the barrier. Returns false if none is there: the block has ended.
bool open_barrier() {
  watch::block_meets();
  bool any = false;
  for (int w = 0; w < warp_count; ++w) {
    any |= (warps[w].runnable = warps[w].at_barrier) != 0;
    warps[w].at_barrier = 0;
    for (Word& result : warps[w].results) result = votes;
  }
  votes = idle_rounds = 0;
  return any;
}

Thread& take_lane(int w) {
  Warp& warp = warps[w];
  const int lane = reversed ? 31 - __builtin_clz(warp.runnable) : __builtin_ctz(warp.runnable);
  warp.runnable &= ~(1u << lane);
  return threads[32 * w + lane];
}

Thread& next_thread(int w) {
  for (;;) {
    for (; 0 <= w && w < warp_count; w += reversed ? -1 : 1) {
      Warp& warp = warps[w];
      if (warp.runnable || finish_op(warp, threads + 32 * w)) return take_lane(w);
      if (warp.at_op && !warp.asleep) {
        watch::warp_is_stuck(w);
        emu_fail("lanes 0x%08x of warp %d wait at a warp operation that other lanes never reach", warp.at_op, w);
      }
    }
    if (!wake_sleepers() && !open_barrier()) return host;
    w = reversed ? warp_count - 1 : 0;
  }
}

EMU_INLINE Word run(Thread& next) {
  Thread& previous = *current;
  current = &next;
  threadIdx = next.index;
  const Word result = own_warp().results[own_lane()];
  return &next == &previous ? result : previous.fiber.switch_to(next.fiber, result);
}

__attribute__((noinline)) Word leave_warp(int w) { return run(next_thread(w)); }

EMU_INLINE Word yield() {
  const int w = unsigned(current->rank) / 32;
  return warps[w].runnable ? run(take_lane(w)) : leave_warp(w);
}

void thread_body() {
  module->call(arguments);
  watch::thread_exits();
  yield();
}

bool map_stacks(int count) {
  for (int rank = 0; rank < count; ++rank) {
    if (stacks[rank]) continue;
    void* memory = mmap(0, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) return false;
    mprotect(memory, GUARD_BYTES, PROT_NONE);
    stacks[rank] = static_cast<char*>(memory) + GUARD_BYTES;
  }
  return true;
}

void run_block(int count, unsigned dynamic_shared) {
  memset(emu_dynamic_shared, POISON, dynamic_shared);
  if (!watch::ON) memset(module->shared_anchor() + module->shared_offset, POISON, module->shared_bytes);
  watch::block_starts();
  for (int rank = 0; rank < count; ++rank) {
    // Staggered tops keep the stacks out of each other's cache sets.
    threads[rank].fiber.start(stacks[rank], STACK_BYTES - rank % 32 * 448, thread_body);
    reset_copies(rank);
  }
  for (int w = 0; w < warp_count; ++w) {
    warps[w].runnable = lanes_of(w);
    warps[w].at_op = warps[w].at_barrier = warps[w].asleep = 0;
    warps[w].mixed = false;
  }
  votes = 0;
  reset_waits();
  current = &host;
  run(next_thread(reversed ? warp_count - 1 : 0));
}

void run_grid(const Launch& launch) {
  gridDim = launch.grid;
  blockDim = launch.block;
  reversed = launch.reverse;
  const int count = thread_count = blockDim.x * blockDim.y * blockDim.z;
  warp_count = (count + 31) / 32;
  if (!map_stacks(count)) {
    snprintf(failure, sizeof failure, "no memory for the stacks of %d threads", count);
    return;
  }
  for (int rank = 0; rank < count; ++rank) {
    threads[rank].rank = rank;
    threads[rank].index = unravel(rank, blockDim);
  }
  const unsigned long blocks = 1ul * gridDim.x * gridDim.y * gridDim.z;
  for (unsigned long b = 0; !failure[0] && (b = watch::next_block(b, blocks)) < blocks; ++b) {
    blockIdx = unravel(reversed ? blocks - 1 - b : b, gridDim);
    run_block(count, launch.dynamic_shared);
  }
}

}  // namespace

Word join_warp(WarpOp op, unsigned mask) {
  const unsigned lane = own_lane();
  if (mask && !(mask >> lane & 1)) emu_fail("lane %d is not in the mask 0x%08x that it passed", lane, mask);
  Warp& warp = own_warp();
  if (warp.at_op) {
    const Thread& first = (current - lane)[__builtin_ctz(warp.at_op)];
    warp.mixed |= first.op != op || first.mask != mask;
  }
  current->op = op;
  current->mask = mask;
  warp.at_op |= 1u << lane;
  return yield();
}

void sleep_a_round() {
  own_warp().asleep |= 1u << own_lane();
  yield();
}

void abandon(const char* message) {
  snprintf(failure, sizeof failure, "%s", message);
  run(host);
  __builtin_unreachable();
}

}  // namespace emu

using namespace emu;

Word emu_barrier(int vote, int line) {
  watch::arrives(EMU_CALLER, watch::Meeting::barrier, line);
  votes += vote != 0;
  own_warp().at_barrier |= 1u << own_lane();
  return yield();
}

void emu_fence() { watch::fence(); }  // threads take turns, so every store is already visible

void emu_fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  char what[400];
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  watch::fails(EMU_CALLER, what);
  char message[512];
  snprintf(message, sizeof message, "%s (in block (%u, %u, %u))", what, blockIdx.x, blockIdx.y, blockIdx.z);
  abandon(message);
}

// `__shared__` is `thread_local`, so a library's static shared memory is its thread-local segment.
int emu_open(Module* opened) {
#ifdef __linux__
  struct Search {
    size_t code, library, bytes;
  } search = {reinterpret_cast<size_t>(opened->shared_anchor)};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        Search& search = *static_cast<Search*>(data);
        for (int i = 0; i < library->dlpi_phnum; ++i) {
          const auto& segment = library->dlpi_phdr[i];
          if (segment.p_type == PT_TLS) search.bytes = segment.p_memsz;
          if (segment.p_type == PT_LOAD && search.code - library->dlpi_addr - segment.p_vaddr < segment.p_memsz) {
            search.library = library->dlpi_tls_modid;
          }
        }
        return int(search.library != 0);
      },
      &search);
  // dlpi_tls_data will not do: it stays null for a small segment that is reached by descriptors, as on Arm.
  size_t first_byte[] = {search.library, 0};
  char *anchor = opened->shared_anchor(), *start = search.library ? __tls_get_addr(first_byte) : nullptr;
  if (start && start <= anchor && anchor < start + search.bytes) {
    opened->shared_offset = start - anchor;
    opened->shared_bytes = search.bytes;
  }
#endif
  return opened->shared_bytes ? (opened->shared_bytes - 1) / 64 * 64 : 0;  // less the anchor and its padding
}

const char* emu_launch(const Module* launched, const Launch* launch, const char* values) {
  static thread_local char result[sizeof failure];
  pthread_mutex_lock(&launching);
  module = launched;
  arguments = values;
  failure[0] = 0;
  watch::launch_starts(*launched, *launch, values);
  run_grid(*launch);
  watch::launch_ends(failure, sizeof failure);
  strcpy(result, failure);
  pthread_mutex_unlock(&launching);
  return result[0] ? result : nullptr;
}
