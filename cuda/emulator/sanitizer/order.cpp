// What orders two threads: a barrier of any kind or a warp operation that both take part in, or a fence
// followed by an atomic in one and an atomic in the other. The last is generous, since any atomic will do.
#include "order.h"

#include <algorithm>
#include <unordered_map>

namespace emu::watch {
namespace {

// How much of a thread block's work a fence and an atomic have made known to others.
struct Block {
  unsigned start;
  uint3 index;
  unsigned published = 0;                  // of all its threads
  std::vector<unsigned> published_by = {};  // of each
};

struct Fence {
  Stamp at;
  unsigned block_met, warp_met;
};

// A vector clock: for each thread of the block, the time before which its accesses are known. It may be empty.
using Clock = std::vector<unsigned>;

// Of a named barrier or an mbarrier.
struct Phases {
  Clock open, ended;
};

std::unordered_map<const void*, Phases> barriers;
std::vector<Clock> acquired;  // by each thread, once the block has used such a barrier

std::vector<Block> blocks;
std::vector<Fence> fences;             // of this block, not yet followed by an atomic
unsigned lanes_met[MAX_THREADS][32];   // by thread and other lane, where only part of a warp met
Stamp first_atomic[MAX_THREADS / 32];  // of each warp
unsigned last_atomic[MAX_THREADS];

void tick() {
  if (++now == 1u << 29) report("the launch synchronises too often for the sanitizer; use smaller sizes");
}

void merge(Clock& into, const Clock& from) {
  into.resize(std::max(into.size(), from.size()));
  for (size_t thread = 0; thread < from.size(); ++thread) into[thread] = std::max(into[thread], from[thread]);
}

Block& block_of(unsigned time) {
  return std::partition_point(blocks.begin(), blocks.end(), [&](const Block& b) { return b.start <= time; })[-1];
}

bool ordered_in_block(Stamp earlier) {
  const unsigned thread = current->rank;
  if (earlier.time < block_start) return false;
  if (earlier.time < block_met || earlier.thread == thread) return true;
  if (!acquired.empty() && !acquired[thread].empty() && earlier.time < acquired[thread][earlier.thread]) return true;
  return earlier.thread / 32 == thread / 32 &&
         earlier.time < std::max(warp_met[thread / 32], lanes_met[thread][earlier.thread % 32]);
}

bool follows_an_atomic() {
  return last_atomic[current->rank] >= block_start || std::any_of(first_atomic, first_atomic + warp_count, ordered_in_block);
}

}  // namespace

bool ordered_indirectly(Stamp earlier) {
  if (ordered_in_block(earlier)) return true;
  const Block& block = block_of(earlier.time);
  if (block.published_by.empty()) return false;
  return earlier.time < std::max(block.published, block.published_by[earlier.thread]) && follows_an_atomic();
}

void reset_clock() {
  now = 0;
  any_indirect = false;
  blocks.clear();
  memset(warp_met, 0, sizeof warp_met);
  memset(lanes_met, 0, sizeof lanes_met);
  memset(first_atomic, 0, sizeof first_atomic);
  memset(last_atomic, 0, sizeof last_atomic);
}

void start_block_clock() {
  block_met = block_start = ++now;
  blocks.push_back({now, blockIdx});
  fences.clear();
  barriers.clear();
  acquired.clear();
}

void order_block() {
  tick();
  block_met = now;
}

void order_lanes(int warp, unsigned lanes) {
  tick();
  if (!acquired.empty()) {
    Clock all;
    for_lanes(lanes, [&](int lane) { merge(all, acquired[32 * warp + lane]); });
    for_lanes(lanes, [&](int lane) { acquired[32 * warp + lane] = all; });
  }
  if (lanes == lanes_of(warp)) {
    warp_met[warp] = now;
    return;
  }
  any_indirect = true;
  unsigned known[32] = {};
  for_lanes(lanes, [&](int lane) {
    for (int other = 0; other < 32; ++other) known[other] = std::max(known[other], lanes_met[32 * warp + lane][other]);
  });
  for_lanes(lanes, [&](int lane) { known[lane] = now; });
  for_lanes(lanes, [&](int lane) { memcpy(lanes_met[32 * warp + lane], known, sizeof known); });
}

void releases(const void* barrier) {
  share_wait_at(barrier, true);
  tick();
  const unsigned thread = current->rank, warp = thread / 32;
  Clock& open = barriers[barrier].open;
  open.resize(32 * warp_count);
  if (!acquired.empty()) merge(open, acquired[thread]);
  for (int lane = 0; lane < 32; ++lane) {
    open[32 * warp + lane] = std::max({open[32 * warp + lane], warp_met[warp], lanes_met[thread][lane]});
  }
  open[thread] = now;
}

void phase_ends(const void* barrier) { barriers[barrier].ended = barriers[barrier].open; }

void acquires(const void* barrier) {
  share_wait_at(barrier, false);
  any_indirect = true;
  acquired.resize(thread_count);
  merge(acquired[current->rank], barriers[barrier].ended);
}

void fence() {
  __sync_synchronize();  // for the other processes of a team
  tick();
  fences.push_back({stamp(0, Kind::plain), block_met, warp_met[current->rank / 32]});
}

void order_atomic() {
  last_atomic[current->rank] = now;
  Stamp& first = first_atomic[current->rank / 32];
  if (first.time < block_start) first = stamp(0, Kind::atomic);

  Block& block = blocks.back();
  const auto publish = [&](const Fence& fence) {
    if (!ordered_in_block(fence.at)) return false;
    any_indirect = true;
    block.published = std::max(block.published, fence.block_met);
    block.published_by.resize(32 * warp_count);
    unsigned* lanes = &block.published_by[fence.at.thread / 32 * 32];
    for (int lane = 0; lane < 32; ++lane) lanes[lane] = std::max(lanes[lane], fence.warp_met);
    lanes[fence.at.thread % 32] = fence.at.time;
    return true;
  };
  fences.erase(std::remove_if(fences.begin(), fences.end(), publish), fences.end());
}

uint3 block_at(unsigned time) { return block_of(time).index; }

}  // namespace emu::watch
