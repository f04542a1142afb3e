// Votes, shuffles and other collectives: the lanes of a warp exchange registers.
#include "runtime.h"

namespace emu {
namespace {

void do_ballot(Warp& warp, unsigned lanes) {
  unsigned result = 0;
  for_lanes(lanes, [&](int lane) { result |= unsigned(warp.lanes[lane].value != 0) << lane; });
  for_lanes(lanes, [&](int lane) { warp.lanes[lane].fiber.result = result; });
}

void do_shuffle(Warp& warp, unsigned lanes) {
  for_lanes(lanes, [&](int lane) {
    Thread& thread = warp.lanes[lane];
    const bool present = lanes >> thread.source & 1;
    thread.fiber.result = present ? warp.lanes[thread.source].value : ~0ull;  // an absent lane has no defined value
    if (!present) watch::shuffles_from_absent(thread.rank, thread.source, thread.fiber.result);
  });
}

void do_collective(Warp& warp, unsigned lanes) {
  const Word op = warp.lanes[__builtin_ctz(lanes)].value;
  void* operands[32];
  for_lanes(lanes, [&](int lane) {
    if (warp.lanes[lane].value != op) emu_fail("the lanes of a warp meet at different warp operations");
    operands[lane] = warp.lanes[lane].output;
  });
  reinterpret_cast<Collective>(op)(operands, lanes);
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

void do_op(Op op, Warp& warp, unsigned lanes) {
  switch (op) {
    case Op::ballot: return do_ballot(warp, lanes);
    case Op::shuffle: return do_shuffle(warp, lanes);
    case Op::collective: return do_collective(warp, lanes);
    default: return do_tensor_op(op, warp, lanes);
  }
}

}  // namespace emu

emu::Word emu_ballot(unsigned mask, int vote) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::vote);
  current->value = vote;
  return join_warp(Op::ballot, mask);
}

emu::Word emu_collective(unsigned mask, emu::Collective op, void* operands) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::matrix);
  current->value = reinterpret_cast<Word>(op);
  current->output = operands;
  return join_warp(Op::collective, mask);
}

emu::Word emu_shuffle(unsigned mask, emu::Word value, emu::Shuffle mode, int by, int width) {
  using namespace emu;
  watch::arrives(EMU_CALLER, watch::Meeting::shuffle);
  current->value = value;
  current->source = source_lane(mode, current->lane(), by & 31, width);
  return join_warp(Op::shuffle, mask);
}
