// Follows a launch, and reports a barrier or shuffle that some threads never reach.
#include "sanitizer.h"

namespace emu::watch {
namespace {

struct Arrival {
  Site site;
  Meeting meeting;
  int line;
};
Arrival arrivals[MAX_THREADS];

bool at_barrier(int thread) { return warps[thread / 32].at_barrier >> thread % 32 & 1; }

std::string whereabouts(int thread) {
  const Warp& warp = warps[thread / 32];
  if (!((warp.at_op | warp.at_barrier | warp.asleep) >> thread % 32 & 1)) return "has already returned";
  return (at_barrier(thread) ? "waits at the barrier at " : "waits at ") + place(arrivals[thread].site);
}

[[noreturn]] void report_absent(int waiting, int absent, int absentees, const char* what, const char* rule) {
  const std::string earlier = suspicion.empty() ? "" : "\n" + suspicion;  // either may have caused the other
  suspicion.clear();
  report(place(arrivals[waiting].site) + ": a " + what + format(" that %d of the threads never reach: ", absentees) +
         who(waiting, blockIdx) + " waits here, but " + who(absent, blockIdx) + " " + whereabouts(absent) + "; " + rule + earlier);
}

[[noreturn]] void report_absent_lanes(int warp, int lane, unsigned absent) {
  const bool shuffle = arrivals[32 * warp + lane].meeting == Meeting::shuffle;
  report_absent(32 * warp + lane, 32 * warp + __builtin_ctz(absent), __builtin_popcount(absent),
                shuffle ? "shuffle" : "warp operation", "every lane in the mask must take part");
}

}  // namespace

void launch_starts(const Module& module, const Launch& launch, const char* arguments) {
  if (!in_program) {
    map_image(module);
    counting = settings.counting == Counting::always;
    guard();
  }
  map_regions(module, launch, arguments);
  reset_clock();
  suspicion.clear();
  suspects_a_race = false;
  reset_doubts();
  reset_accesses();
}

void launch_ends(char* failure, int room) {
  const std::string finding = end_sampling(failure[0] ? failure : unseeded_race());
  snprintf(failure, room, "%s", finding.c_str());
  if (counting) count_launch();
  reset_accesses();
  if (!in_program) unguard();
}

void block_starts() {
  start_block_clock();
  start_block_early();
  restart_block_timer();
}

Site last_meeting(int thread) { return arrivals[thread].site; }

void thread_exits() { settle_write(); }

void arrives(const void* caller, Meeting meeting, int line) {
  if (!in_kernel()) report(host_place() + ": host code calls a function that only a kernel may; is a <<<...>>> missing?");
  settle_write();
  arrivals[current->rank] = {site_of(caller), meeting, line};
}

void block_meets() {
  int first = 0;
  while (first < thread_count && !at_barrier(first)) ++first;
  int absent = -1, absentees = 0;
  for (int thread = thread_count - 1; first < thread_count && thread >= 0; --thread) {
    if (!at_barrier(thread) || arrivals[thread].line != arrivals[first].line) absent = thread, ++absentees;
  }
  if (absentees) report_absent(first, absent, absentees, "barrier", "every thread of a block must reach the same __syncthreads()");
  if (!suspicion.empty()) report(suspicion);
  share_wait_in_block(first == thread_count);
  order_block();
  if (counting) first < thread_count ? count_warp() : count_block();
}

void warp_meets(int warp, unsigned lanes, unsigned mask) {
  const int lane = __builtin_ctz(lanes);
  const Meeting meeting = arrivals[32 * warp + lane].meeting;
  const unsigned absent = mask & lanes_of(warp) & ~lanes;  // a vote may go on without lanes that have returned
  if (absent && meeting != Meeting::vote) report_absent_lanes(warp, lane, absent);
  if (mask) share_wait_in_warp(warp, lanes);
  if (mask && watching) order_lanes(warp, lanes);
  if (counting && lanes == (warps[warp].at_op | warps[warp].at_barrier | warps[warp].asleep)) count_warp();
}

void warp_is_stuck(int warp) {
  const int lane = __builtin_ctz(warps[warp].at_op);
  const Thread& first = threads[32 * warp + lane];
  unsigned absent = first.mask() & lanes_of(warp);
  for_lanes(warps[warp].at_op, [&](int other) {
    const Thread& thread = threads[32 * warp + other];
    if (thread.waits_with(first)) absent &= ~(1u << other);
  });
  report_absent_lanes(warp, lane, absent);
}

// An assertion names its own place. The runtime's own complaints are about the thread's last operation.
void fails(const void* caller, const char* what) {
  if (!in_kernel()) report(what);
  const std::string where = in_image(caller) ? "" : place(arrivals[current->rank].site) + ": ";
  report(where + what + ", in " + who());
}

}  // namespace emu::watch

void emu_watch(const emu::watch::Settings* settings) { emu::watch::settings = *settings; }
