// Whether an earlier access is sure to come before what the running thread does now.
#pragma once

#include "sanitizer.h"

namespace emu::watch {

// An access comes before a synchronisation if its time is less.
inline unsigned now, block_start, block_met, warp_met[MAX_THREADS / 32];
inline bool any_indirect;  // whether part of a warp or block has met, or a fence has been followed by an atomic

bool ordered_indirectly(Stamp earlier);

EMU_INLINE bool ordered(Stamp earlier) {
  if (earlier.time >= block_start) {
    const unsigned thread = current->rank;
    if (earlier.time < block_met || earlier.thread == thread) return true;
    if (earlier.thread / 32 == thread / 32 && earlier.time < warp_met[thread / 32]) return true;
  }
  return !earlier.time || (any_indirect && ordered_indirectly(earlier));
}

inline Stamp stamp(Site site, Kind kind) { return {now, unsigned(current->rank), site, unsigned(kind)}; }

}  // namespace emu::watch
