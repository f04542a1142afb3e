// Holds a kernel that opts in to programmatic dependent launch to the rule in include/dependent_launch.cuh.
//
// A thread is past the wait once it has waited, or has met such a thread at a barrier or a warp operation.
#include <set>

#include "sanitizer.h"

namespace emu::watch {
namespace {

unsigned lanes_past[MAX_THREADS / 32];
std::set<const void*> barriers_past;  // named barriers and mbarriers at which such a thread has arrived

void pass_wait(int warp, unsigned lanes) {
  if (!any_early) return;
  lanes_past[warp] |= lanes;
  any_early = false;
  for (int w = 0; w < warp_count; ++w) any_early |= (lanes_of(w) & ~lanes_past[w]) != 0;
}

bool is_past_wait() { return lanes_past[current->rank / 32] >> current->rank % 32 & 1; }

bool may_change(const Region& region) { return region.space == Space::global && !region.constant; }

}  // namespace

void start_block_early() {
  any_early = settings.dependent;
  memset(lanes_past, 0, sizeof lanes_past);
  barriers_past.clear();
}

void share_wait_in_block(bool block_ends) {
  if (!any_early) return;
  any_early = std::all_of(lanes_past, lanes_past + warp_count, [](unsigned lanes) { return lanes == 0; });
  if (any_early && block_ends) {
    report(place(0) + ": missing wait for earlier kernels: " + block_name() + " ends, and none of its threads has waited. The next "
           "kernel waits for this one alone, and so could overtake those before it; call wait_for_earlier_kernels() ahead of any return");
  }
}

void share_wait_in_warp(int warp, unsigned lanes) {
  if (lanes_past[warp] & lanes) pass_wait(warp, lanes);
}

void share_wait_at(const void* barrier, bool arrives) {
  if (!any_early) return;
  if (arrives && is_past_wait()) barriers_past.insert(barrier);
  if (!arrives && barriers_past.count(barrier)) emu_waits_for_earlier_kernels();
}

void check_early_access(Site site, Address address, size_t size, bool write) {
  if (is_past_wait()) return;
  const Region& region = find_region(site, address, size, write, nullptr);
  if (write ? region.space != Space::global : !may_change(region)) return;
  report(place(site) + (write ? ": write" : ": read") + " ahead of the wait for earlier kernels: " + who() +
         (write ? " writes " : " reads ") + element(region, address) + ", which an earlier kernel may still be " +
         (write ? "using" : "writing") + "; call wait_for_earlier_kernels() first");
}

}  // namespace emu::watch

void emu_waits_for_earlier_kernels() { emu::watch::pass_wait(emu::current->rank / 32, 1u << emu::current->rank % 32); }

void emu_reads_as_constant(const void* address) {
  using namespace emu::watch;
  if (!settings.dependent) return;
  for (const Region& region : regions) {
    if (!region.holds(Address(address), 1) || !may_change(region)) continue;
    report(place(site_of(EMU_CALLER)) + ": read that may move ahead of the wait for earlier kernels: " + who() + " reads " +
           element(region, Address(address)) + " as a constant (ld.global.nc), though an earlier kernel may write it; "
           "use no __ldg on it, and include dependent_launch.cuh, which drops __restrict__");
  }
}
