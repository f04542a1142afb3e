// Votes, shuffles and other collectives: the lanes of a warp exchange registers.
#include "runtime.h"

namespace emu {
namespace {

void do_ballot(Warp& warp, unsigned lanes) {
  unsigned result = 0;
  for_lanes(lanes, [&](int lane) { result |= unsigned(warp.values[lane] != 0) << lane; });
  for_lanes(lanes, [&](int lane) { warp.results[lane] = result; });
}

void do_shuffle(Warp& warp, unsigned lanes) {
  for_lanes(lanes, [&](int lane) {
    const int source = warp.sources[lane];
    warp.results[lane] = lanes >> source & 1 ? warp.values[source] : ~0ull;  // an absent lane has no defined value
    if (!(lanes >> source & 1)) watch::shuffles_from_absent(32 * (&warp - warps) + lane, source, warp.results[lane]);
  });
}

void do_collective(Warp& warp, unsigned lanes) {
  const Word op = warp.values[__builtin_ctz(lanes)];
  for_lanes(lanes, [&](int lane) {
    if (warp.values[lane] != op) emu_fail("the lanes of a warp meet at different warp operations");
  });
  reinterpret_cast<Collective>(op)(warp.outputs, lanes);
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

emu::Word emu_ballot(unsigned mask, int vote) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::vote);
  own_warp().values[own_lane()] = vote;
  return join_warp(do_ballot, mask);
}

emu::Word emu_collective(unsigned mask, emu::Collective op, void* operands) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  own_warp().values[own_lane()] = reinterpret_cast<Word>(op);
  own_warp().outputs[own_lane()] = operands;
  return join_warp(do_collective, mask);
}

emu::Word emu_shuffle(unsigned mask, emu::Word value, emu::Shuffle mode, int by, int width) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::shuffle);
  own_warp().values[own_lane()] = value;
  own_warp().sources[own_lane()] = source_lane(mode, own_lane(), by & 31, width);
  return join_warp(do_shuffle, mask);
}
