// Votes and shuffles: the lanes of a warp exchange registers.
#include "runtime.h"

namespace emu {
namespace {

struct Ballot {
  int vote;
  unsigned result;
};

void do_ballot(void* const* operands, unsigned lanes) {
  unsigned result = 0;
  for_lanes(lanes, [&](int lane) { result |= unsigned(static_cast<Ballot*>(operands[lane])->vote != 0) << lane; });
  for_lanes(lanes, [&](int lane) { static_cast<Ballot*>(operands[lane])->result = result; });
}

struct Exchange {
  unsigned long long value, result;
  int source;
};

void do_shuffle(void* const* operands, unsigned lanes) {
  for_lanes(lanes, [&](int lane) {
    Exchange& own = *static_cast<Exchange*>(operands[lane]);
    // A lane that takes no part has no defined value.
    own.result = lanes >> own.source & 1 ? static_cast<Exchange*>(operands[own.source])->value : ~0ull;
  });
}

int source_lane(Shuffle mode, int lane, int by, int width) {
  const int first = lane & ~(width - 1), last = first + width - 1;
  switch (mode) {
    case Shuffle::index: return first + (by & (width - 1));
    case Shuffle::up: return lane - by >= first ? lane - by : lane;
    case Shuffle::down: return lane + by <= last ? lane + by : lane;
    default: return (lane ^ by) <= last ? lane ^ by : lane;
  }
}

}  // namespace
}  // namespace emu

unsigned emu_ballot(unsigned mask, int vote) {
  emu::watch::arrives(EMU_CALLER, emu::watch::Meeting::vote);
  emu::Ballot own{vote};
  emu::join_warp(emu::do_ballot, mask, &own);
  return own.result;
}

unsigned long long emu_shuffle(unsigned mask, unsigned long long value, emu::Shuffle mode, int by, int width) {
  emu::watch::arrives(EMU_CALLER, emu::watch::Meeting::shuffle);
  emu::Exchange own{value, 0, emu::source_lane(mode, emu::current->rank % 32, by & 31, width)};
  emu::join_warp(emu::do_shuffle, mask, &own);
  return own.result;
}
