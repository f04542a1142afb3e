// What the host calls: a kernel's launch, a host function's, and the replay of a graph of both.
//
// Workers take thread blocks in rising order, so a kernel may wait for an earlier one, as on a card.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#ifdef __linux__
#include <link.h>
extern "C" char* __tls_get_addr(size_t* library_and_offset);  // in the ELF ABI, but in no header
#endif

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>

#include "runtime.h"

namespace emu {
namespace {

// The one launch that is under way.
struct Job {
  std::mutex launching, failing;
  const void* code;
  Launch launch;
  const char* arguments;
  unsigned long items, at_a_time;
  char failure[sizeof Worker::failure];
  alignas(64) std::atomic<unsigned long> next;
  alignas(64) std::atomic<unsigned long> end;  // of the items that are still wanted
} job;

// Another thread may have been launching at the fork.
const int fork_handler = watch::ON ? 0 : pthread_atfork(nullptr, nullptr, [] { new (&job) Job(), first_worker.started = 0; });

void run_job(const void* code, const Launch& launch, const char* arguments, void (*work)(bool helping), bool serial) {
  job.code = code, job.launch = launch, job.arguments = arguments;
  job.end = job.items = 1ul * launch.grid.x * launch.grid.y * launch.grid.z;
  job.next = 0;
  const unsigned long threads = serial || watch::ON || launch.reverse ? 1 : std::min<unsigned long>(launch.threads, job.items);
  job.at_a_time = 1 + job.items / (64 * std::max(threads, 1ul));
  share_work(threads, work);
}

// The failure of the lowest thread block is the launch's, as it would be with one worker.
void fail_at(unsigned long block) {
  std::unique_lock<std::mutex> lock(job.failing);
  const bool first = job.end == job.items;
  if (block < job.end) job.end = block, strcpy(job.failure, worker->failure);
  lock.unlock();
  worker->failure[0] = 0;
  if (first) stop_others();  // they may be waiting for the one that failed
}

bool make_worker() {
  void* memory = mmap(0, sizeof(Worker), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (memory == MAP_FAILED) return false;
  worker = static_cast<Worker*>(memory);
  current = &worker->host;
  return true;
}

void take_blocks() {
  const Launch& launch = job.launch;
  for (unsigned long block = 0, taken = 0;; ++block) {
    if (watch::ON) block = watch::next_block(block, job.items);
    else if (block == taken) taken = (block = job.next.fetch_add(job.at_a_time)) + job.at_a_time;
    if (block >= job.end) return;
    blockIdx = unravel(launch.reverse ? job.items - 1 - block : block, launch.grid);
    run_block(launch.dynamic_shared);
    if (worker->failure[0]) return fail_at(block);
    if (!worker->started) return;  // it was stopped, for a failure elsewhere
  }
}

// A helper that lacks the memory leaves the work to the others.
void run_blocks(bool helping) {
  if (job.next >= job.end || (helping && worker == &first_worker && !make_worker())) return;
  if constexpr (!watch::ON) provide_signal_stack();
  if (prepare_threads(*static_cast<const Module*>(job.code), job.launch, job.arguments)) {
    take_blocks();
  } else if (!helping) {
    snprintf(worker->failure, sizeof worker->failure, "no memory for the stacks of %d threads", worker->thread_count);
    fail_at(0);
  }
  if (helping) return_stacks(*worker, job.launch.threads - 1);
}

void call_items(bool) {
  const auto function = reinterpret_cast<HostFunction>(const_cast<void*>(job.code));
  for (unsigned long item; (item = job.next++) < job.items;) function(job.arguments, item);
}

}  // namespace
}  // namespace emu

// `__shared__` is `thread_local`, so a library's static shared memory is its thread-local segment.
int emu_open(emu::Module* opened) {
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

const char* emu_launch(const emu::Module* module, const emu::Launch* launch, const char* arguments) {
  using namespace emu;
  static EMU_PER_WORKER char* failure;  // outlasts the lock
  std::lock_guard<std::mutex> lock(job.launching);
  job.failure[0] = 0;
  watch::launch_starts(*module, *launch, arguments);
  run_job(module, *launch, arguments, run_blocks, module->serial);
  watch::launch_ends(job.failure, sizeof job.failure);
  free(failure);
  return failure = job.failure[0] ? strdup(job.failure) : nullptr;
}

const char* emu_for_each(emu::HostFunction function, const emu::Launch* launch, const char* arguments) {
  using namespace emu;
  std::lock_guard<std::mutex> lock(job.launching);
  run_job(reinterpret_cast<const void*>(function), *launch, arguments, call_items, false);
  return nullptr;
}

const char* emu_replay(const emu::Node* nodes, long count, long* reached) {
  for (*reached = 0; *reached < count; ++*reached) {
    const emu::Node& node = nodes[*reached];
    if (const char* failure = node.start(node.code, node.launch, node.arguments)) return failure;
  }
  return nullptr;
}
