// What is undefined in CUDA, but harmless as it is often written. Each is a finding only once it matters.
#include <map>
#include <set>

#include "order.h"
#include "shadow.h"

namespace emu::watch {
namespace {

std::map<Site, std::string> stale_reads;  // races with an atomic, by the place of the plain read
std::set<Site> seeds;

// A NaN in every float type, and unlike that of unwritten memory. Arithmetic passes a NaN's bits on.
constexpr unsigned UNDEFINED = 0x7fffffad;
std::string absent_lane;
struct {
  const Region* region;
  Address address;
  size_t size;
  Site site;
} stored;

}  // namespace

void doubt_read(Site site, const std::function<std::string()>& race) {
  if (!stale_reads.count(site)) stale_reads[site] = race();
}

std::string unseeded_race() {
  for (const auto& [site, race] : stale_reads) {
    if (!seeds.count(site)) return race;
  }
  return "";
}

void shuffles_from_absent(int thread, int source, Word& result) {
  result = Word(UNDEFINED) << 32 | UNDEFINED;
  if (std::exchange(any_undefined, true)) return;
  const bool exists = thread / 32 * 32 + source < thread_count;
  absent_lane = place(last_meeting(thread)) + ": a shuffle from an absent lane: " + who(thread, blockIdx) +
                format(" takes its value from lane %d, which ", source) +
                (exists ? "is not in the mask" : format("a block of %d threads lacks", thread_count)) + ", so the result is undefined";
  note(place(last_meeting(thread)), absent_lane + ". That is harmless only if it is never used");
}

void follow_store(const Region& region, Address address, size_t size, Site site) { stored = {&region, address, size, site}; }

void settle_store() {
  const Region* region = std::exchange(stored.region, nullptr);
  for (size_t at = 0; region && at + 4 <= stored.size; at += 4) {
    unsigned bits;
    memcpy(&bits, reinterpret_cast<void*>(stored.address + at), 4);
    if ((bits & 0x7fffffff) != UNDEFINED) continue;
    report(absent_lane + "; such a value reaches " + element(*region, stored.address + at) + " at " + place(stored.site));
  }
}

void reset_doubts() {
  stale_reads.clear();
  seeds.clear();
  any_undefined = false;
  stored.region = nullptr;
}

}  // namespace emu::watch

// The thread's last read of this address only seeds an atomic that compares, so a stale value costs a retry.
void emu_atomic_compares(const void* address) {
  using namespace emu::watch;
  const auto page = shadow.find(Address(address) / Page::BYTES);
  if (!in_kernel() || page == shadow.end()) return;
  const Cell& cell = page->second.cells[Address(address) % Page::BYTES >> page->second.shift];
  for (const Stamp read : {cell.read, cell.other_read}) {
    if (read.time >= block_start && read.thread == emu::current->rank) return void(seeds.insert(read.site));
  }
}
