// State spaces and atomics. A generic, global, constant or local address is the host's own. A shared address
// has 32 bits: static variables count from STATIC_BASE, and dynamic shared memory from DYNAMIC_BASE.
#pragma once

#include "types.h"

namespace emu::ptx {

constexpr s32 STATIC_BASE = 1024, DYNAMIC_BASE = 1 << 24;
constexpr u64 DYNAMIC_BYTES = 256 * 1024, LOCAL_BYTES = 240 * 1024;

struct Thread {
  char *statics, *dynamics;  // where a shared address of 0 would be, for each kind
  u64 static_bytes;
  const char* stack_top;

  Thread(char* window, u64 static_bytes, const void* stack_top)
      : statics(window - STATIC_BASE), dynamics(emu_dynamic_shared - DYNAMIC_BASE), static_bytes(static_bytes),
        stack_top(static_cast<const char*>(stack_top)) {}

  EMU_INLINE char* shared(s32 address) const { return (&statics)[address > DYNAMIC_BASE / 2] + address; }
  EMU_INLINE u64 shared_address(u64 generic) const {
    return generic - u64(generic - u64(statics + STATIC_BASE) <= static_bytes ? statics : dynamics);
  }

  bool is_shared(const void* at) const {
    return u64(at) - u64(statics + STATIC_BASE) < static_bytes || u64(at) - u64(dynamics + DYNAMIC_BASE) < DYNAMIC_BYTES;
  }
  bool is_local(const void* at) const { return u64(stack_top) - u64(at) < LOCAL_BYTES; }
  bool is_global(const void* at) const { return !is_shared(at) && !is_local(at); }
};

// Local memory starts as NaN, as shared memory does.
EMU_INLINE void poison(void* array, u64 bytes) { __builtin_memset(array, 0xff, bytes); }

template <class T>
EMU_INLINE T atomic_load(T* address) {
  T value;
#ifdef EMU_SANITIZE
  emu_atomic_load(address, &value, sizeof value);
#else
  __atomic_load(address, &value, __ATOMIC_SEQ_CST);
#endif
  return value;
}

// If `old` is no longer there, it becomes what is.
template <class T>
EMU_INLINE bool atomic_replace(T* address, T& old, T updated) {
#ifdef EMU_SANITIZE
  emu_atomic_store(address, &updated, sizeof updated);
  return true;
#else
  return __atomic_compare_exchange(address, &old, &updated, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
#endif
}

}  // namespace emu::ptx
