// The processes that share a large launch. A fork gives each its own scheduler, stacks and `__shared__`
// variables, while device memory is mapped as shared.
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sanitizer.h"

namespace emu::watch {
namespace {

std::vector<pid_t> helpers;

// Moves the pages of each `__device__` variable to shared memory, at the same address.
bool share_variables() {
  const Address page = sysconf(_SC_PAGESIZE);
  for (const Region& region : regions) {
    if (region.space != Space::global || !in_image(reinterpret_cast<void*>(region.start))) continue;
    void* start = reinterpret_cast<void*>(region.start / page * page);
    const size_t bytes = (region.start + region.bytes + page - 1) / page * page - Address(start);
    void* copy = map_shared(bytes);
    if (!copy || mremap(memcpy(copy, start, bytes), bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start) return false;
  }
  return true;
}

int cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

void record(const std::string& failure) {
  if (!failure.empty() && !team->failed.exchange(true)) snprintf(team->failure, sizeof team->failure, "%s", failure.c_str());
}

}  // namespace

void* map_shared(size_t bytes, void* at) {
  const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void* memory = mmap(at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

void form_team(Index first, bool with_helpers) {
  static Team alone;
  static void* const shared = map_shared(sizeof(Team));
  team = new (shared ? shared : &alone) Team{first};
  if (!with_helpers || !shared || !share_variables()) return;
  fflush(nullptr);
  for (int wanted = cores() - 1; wanted--;) {
    const pid_t helper = fork();
    if (helper > 0) helpers.push_back(helper);
    if (helper) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    is_helper = true;
    return start_timer();
  }
}

std::string disband_team(const std::string& failure) {
  record(failure);
  if (is_helper) fflush(nullptr), _exit(0);
  for (const pid_t helper : std::exchange(helpers, {})) {
    int status = 0;
    if (!failure.empty() && failure == team->failure) kill(helper, SIGKILL);  // it may be waiting for the block that failed
    waitpid(helper, &status, 0);
    if (status) record(format("@{}: crash in a process that runs kernel %s", kernel_name.c_str()));
  }
  return std::exchange(team, nullptr)->failure;
}

}  // namespace emu::watch
