// A thread's place in its warp, and what the lanes of a warp do together.
#pragma once

#include <time.h>

#include "types.h"

namespace emu::ptx {

constexpr u32 ALL_LANES = ~0u;

inline u32 rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
inline u32 lane() { return rank() % 32; }
inline u32 threads_in_whole_warps() { return (blockDim.x * blockDim.y * blockDim.z + 31) / 32 * 32; }

// Every clock counts the host's nanoseconds.
inline u64 tick() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// The lane that a shuffle reads, or -1 if that is out of range. `limits` has a mask of the bits that
// number a segment of the warp in its second byte, and the furthest lane in its first.
inline int segment_start(u32 limits) { return lane() & limits >> 8 & 31; }
inline int furthest(u32 limits) { return segment_start(limits) | (limits & ~(limits >> 8) & 31); }
inline int up_to(int source, u32 limits) { return source <= furthest(limits) ? source : -1; }
inline int lane_down(u32 by, u32 limits) { return up_to(lane() + by % 32, limits); }
inline int lane_bfly(u32 by, u32 limits) { return up_to(lane() ^ by % 32, limits); }
inline int lane_idx(u32 by, u32 limits) { return up_to(segment_start(limits) | (by & ~(limits >> 8) & 31), limits); }
inline int lane_up(u32 by, u32 limits) {
  const int source = lane() - by % 32;
  return source >= furthest(limits) ? source : -1;
}

// Each lane's value, as all of them see it.
struct Gathered {
  u64 own, values[32];
  u32 lanes;

  EMU_INLINE Gathered(u32 mask, u64 value) : own(value) { emu_collective(mask, share, this); }
  bool has(int lane) const { return lanes >> lane & 1; }

  static void share(void* const* all, u32 lanes) {
    for (u32 to = lanes; to; to &= to - 1) {
      Gathered& gathered = *static_cast<Gathered*>(all[__builtin_ctz(to)]);
      gathered.lanes = lanes;
      for (int from = 0; from < 32; ++from) gathered.values[from] = gathered.has(from) ? static_cast<Gathered*>(all[from])->own : 0;
    }
  }
};

// The lanes whose value is the same as this one's. With `all`, none unless that is every lane.
EMU_INLINE u32 match(u32 mask, u64 value, bool all) {
  const Gathered gathered(mask, value);
  u32 same = 0;
  for (int lane = 0; lane < 32; ++lane) same |= u32(gathered.has(lane) && gathered.values[lane] == value) << lane;
  return all && same != gathered.lanes ? 0 : same;
}

enum Reduction { Add, And, Or, Xor, Min, Max };

template <class T, Reduction HOW>
EMU_INLINE T reduce(u32 mask, T value) {
  const Gathered gathered(mask, value);
  for (u32 others = gathered.lanes & ~(1u << lane()); others; others &= others - 1) {
    const T next = gathered.values[__builtin_ctz(others)];
    const T results[] = {value + next, value & next, value | next, value ^ next, next < value ? next : value, next > value ? next : value};
    value = results[HOW];
  }
  return value;
}

}  // namespace emu::ptx
