// The functions that -fsanitize=thread, alignment and bounds make the compiler call.
#include "sanitizer.h"

using emu::watch::access;

#define EMU_HOOKS(prefix, bytes)                                                                      \
  EMU_API void prefix##read##bytes(const void* address) { access<false>(EMU_CALLER, address, bytes); } \
  EMU_API void prefix##write##bytes(const void* address) { access<true>(EMU_CALLER, address, bytes); }
#define EMU_SIZE(bytes) EMU_HOOKS(__tsan_, bytes) EMU_HOOKS(__tsan_unaligned_, bytes)
EMU_SIZE(1) EMU_SIZE(2) EMU_SIZE(4) EMU_SIZE(8) EMU_SIZE(16)

EMU_API void __tsan_read_range(const void* address, size_t bytes) { access<false>(EMU_CALLER, address, bytes); }
EMU_API void __tsan_write_range(const void* address, size_t bytes) { access<true>(EMU_CALLER, address, bytes); }

// The linker sends calls to the C library here, and newer compilers call by the other name.
#define EMU_BYTES(prefix, name, Source, read)                          \
  EMU_API void* prefix##name(void* to, Source from, size_t bytes) {    \
    if (bytes) read, access<true>(EMU_CALLER, to, bytes);              \
    return name(to, from, bytes);                                      \
  }
#define EMU_LIBRARY(prefix)                                                        \
  EMU_BYTES(prefix, memcpy, const void*, access<false>(EMU_CALLER, from, bytes))   \
  EMU_BYTES(prefix, memmove, const void*, access<false>(EMU_CALLER, from, bytes))  \
  EMU_BYTES(prefix, memset, int, void())
EMU_LIBRARY(__wrap_) EMU_LIBRARY(__tsan_)

EMU_API void __tsan_init() {}
EMU_API void __tsan_func_entry(void*) {}
EMU_API void __tsan_func_exit() {}
EMU_API void __tsan_vptr_read(void*) {}
EMU_API void __tsan_vptr_update(void*, void*) {}
EMU_API void __tsan_ignore_thread_begin() {}
EMU_API void __tsan_ignore_thread_end() {}
EMU_API void __tsan_atomic_thread_fence(int) { __sync_synchronize(); }
EMU_API void __tsan_atomic_signal_fence(int) {}

// The atomics of host code, as in std::shared_ptr, which only have to work.
#define EMU_FETCH(bits, T, op) \
  EMU_API T __tsan_atomic##bits##_fetch_##op(T* at, T value, int) { return __sync_fetch_and_##op(at, value); }
#define EMU_EXCHANGE(bits, T, strength)                                                           \
  EMU_API int __tsan_atomic##bits##_compare_exchange_##strength(T* at, T* old, T value, int, int) { \
    return __atomic_compare_exchange_n(at, old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);  \
  }
#define EMU_HOST_ATOMICS(bits, T)                                                                                    \
  EMU_API T __tsan_atomic##bits##_load(T* at, int) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }                 \
  EMU_API void __tsan_atomic##bits##_store(T* at, T value, int) { __atomic_store_n(at, value, __ATOMIC_SEQ_CST); }   \
  EMU_API T __tsan_atomic##bits##_exchange(T* at, T value, int) { return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST); } \
  EMU_API T __tsan_atomic##bits##_compare_exchange_val(T* at, T old, T value, int, int) {                            \
    return __sync_val_compare_and_swap(at, old, value);                                                              \
  }                                                                                                                  \
  EMU_EXCHANGE(bits, T, strong) EMU_EXCHANGE(bits, T, weak) EMU_FETCH(bits, T, add) EMU_FETCH(bits, T, sub)          \
  EMU_FETCH(bits, T, and) EMU_FETCH(bits, T, or) EMU_FETCH(bits, T, xor)
EMU_HOST_ATOMICS(8, uint8_t) EMU_HOST_ATOMICS(16, uint16_t) EMU_HOST_ATOMICS(32, uint32_t) EMU_HOST_ATOMICS(64, uint64_t)

namespace emu::watch {

// As both compilers lay them out.
struct TypeInfo {
  uint16_t kind, info;  // for an integer: log2 of its bits, then whether it is signed
  char name[1];
};

struct Complaint {
  const char* file;
  uint32_t line, column;
  const TypeInfo* type;
  union {
    const TypeInfo* index_type;
    unsigned char log_alignment;
  };
};

[[noreturn]] static void complain(const void* caller, const std::string& what, const std::string& detail) {
  report((in_kernel() ? place(site_of(caller)) : host_place()) + ": " + what + " by " + (in_kernel() ? who() : "host code") +
         ": " + detail);
}

}  // namespace emu::watch

EMU_API void __ubsan_handle_type_mismatch_v1(const emu::watch::Complaint* data, uintptr_t address) {
  using namespace emu::watch;
  const int alignment = 1 << data->log_alignment;
  complain(EMU_CALLER, "misaligned access",
           format("%s needs a multiple of %d bytes, and ", data->type->name, alignment) + name_of(address) +
               format(" is %d past one", int(address % alignment)));
}

EMU_API void __ubsan_handle_out_of_bounds(const emu::watch::Complaint* data, uintptr_t index) {
  using namespace emu::watch;
  const int spare = 64 - (1 << (data->index_type->info >> 1));
  complain(EMU_CALLER, format("out-of-bounds index %ld", long(index << spare) >> spare),
           format("the array is a %s", data->type->name));
}
