// Barriers, fences, votes, shuffles and atomics, as a kernel calls them.
#pragma once

#include <type_traits>

#include "abi.h"
#include "arithmetic.h"

// The line tells one barrier from another, even where the compiler copies or merges the calls.
inline void __syncthreads(int line = __builtin_LINE()) { emu_barrier(0, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return emu_barrier(vote, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return emu_barrier(vote, line) != 0; }
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return emu_barrier(!vote, line) == 0; }
inline void __nanosleep(unsigned) {}
inline void __threadfence_system() { emu_fence(); }
inline void __threadfence() { emu_fence(); }
inline void __threadfence_block() { emu_fence(); }

inline void __syncwarp(unsigned mask = 0xffffffffu) { emu_ballot(mask, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emu_ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return emu_ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return emu_ballot(mask, !vote) == 0; }
inline unsigned __activemask() { return emu_ballot(0, 1); }

#define EMU_SHUFFLE(name, mode)                                       \
  template <class T>                                                  \
  T name(unsigned mask, T value, int by, int width = 32) {            \
    static_assert(sizeof(T) <= 8);                                    \
    unsigned long long bits = 0;                                      \
    __builtin_memcpy(&bits, &value, sizeof value);                    \
    bits = emu_shuffle(mask, bits, emu::Shuffle::mode, by, width);    \
    __builtin_memcpy(&value, &bits, sizeof value);                    \
    return value;                                                     \
  }
EMU_SHUFFLE(__shfl_sync, index)
EMU_SHUFFLE(__shfl_up_sync, up)
EMU_SHUFFLE(__shfl_down_sync, down)
EMU_SHUFFLE(__shfl_xor_sync, butterfly)

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned same = 0;
  for (int lane = 0; lane < 32; ++lane) {
    if (mask >> lane & 1) same |= unsigned(__shfl_sync(mask, value, lane) == value) << lane;
  }
  return same;
}

#define EMU_REDUCE(name, combined)                              \
  template <class T>                                            \
  T name(unsigned mask, T value) {                              \
    T all = __shfl_sync(mask, value, __builtin_ctz(mask));      \
    for (unsigned left = mask; left &= left - 1;) {             \
      const T next = __shfl_sync(mask, value, __builtin_ctz(left)); \
      all = combined;                                           \
    }                                                           \
    return all;                                                 \
  }
EMU_REDUCE(__reduce_add_sync, all + next)
EMU_REDUCE(__reduce_min_sync, min(all, next))
EMU_REDUCE(__reduce_max_sync, max(all, next))
EMU_REDUCE(__reduce_and_sync, all & next)
EMU_REDUCE(__reduce_or_sync, all | next)
EMU_REDUCE(__reduce_xor_sync, all ^ next)

namespace emu {

// Returns the old value.
template <class T, class Change>
T atomic(T* address, bool compares, Change change) {
#ifdef EMU_SANITIZE
  if (compares) emu_atomic_compares(address);
  T old;
  emu_atomic_load(address, &old, sizeof old);
  const T updated = change(old);
  emu_atomic_store(address, &updated, sizeof updated);
#else
  T old, updated;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do updated = change(old);
  while (!__atomic_compare_exchange(address, &old, &updated, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
#endif
  return old;
}

}  // namespace emu

#define EMU_ATOMIC(name, compares, updated)                        \
  template <class T>                                               \
  T name(T* address, std::common_type_t<T> value) {                \
    return emu::atomic(address, compares, [&](T old) { return updated; }); \
  }                                                                \
  template <class T>                                               \
  T name##_block(T* address, std::common_type_t<T> value) { return name(address, value); } \
  template <class T>                                               \
  T name##_system(T* address, std::common_type_t<T> value) { return name(address, value); }
EMU_ATOMIC(atomicAdd, false, old + value)
EMU_ATOMIC(atomicSub, false, old - value)
EMU_ATOMIC(atomicExch, false, value)
EMU_ATOMIC(atomicMin, true, min(old, value))
EMU_ATOMIC(atomicMax, true, max(old, value))
EMU_ATOMIC(atomicAnd, false, old & value)
EMU_ATOMIC(atomicOr, false, old | value)
EMU_ATOMIC(atomicXor, false, old ^ value)
EMU_ATOMIC(atomicInc, false, old >= value ? 0 : old + 1)
EMU_ATOMIC(atomicDec, false, old == 0 || old > value ? value : old - 1)

template <class T>
T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
  return emu::atomic(address, true, [&](T old) { return old == expected ? value : old; });
}
