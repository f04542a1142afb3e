// What a compiled kernel and the emulator's runtime know of each other.
#pragma once

#define EMU_API extern "C" __attribute__((visibility("default")))
// For wrappers round the runtime, so that the address which the runtime sees is in the caller's code.
#define EMU_INLINE inline __attribute__((always_inline))

#ifndef __VECTOR_TYPES_H__  // NVIDIA's own, for the files in cudart/
struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};
#endif

// Each host thread that runs thread blocks has its own. The sanitizer runs on one. The initial-exec model
// makes an access a single load, and glibc alone allows it in a library that is loaded late.
#ifdef EMU_SANITIZE
#define EMU_PER_WORKER
#elif defined(__gnu_linux__) && __has_include(<gnu/libc-version.h>)
#define EMU_INITIAL_EXEC
#define EMU_PER_WORKER __thread __attribute__((tls_model("initial-exec")))
#else
#define EMU_PER_WORKER __thread
#endif

// The runtime rewrites these at each switch, so to any one thread they are constant.
#ifdef EMU_RUNTIME
#define EMU_BUILTIN EMU_API EMU_PER_WORKER
#else
#define EMU_BUILTIN EMU_API EMU_PER_WORKER const
#endif
EMU_BUILTIN uint3 threadIdx, blockIdx;
EMU_BUILTIN dim3 blockDim, gridDim;

namespace emu {

struct Launch {
  dim3 grid, block;
  unsigned dynamic_shared;  // bytes
  unsigned reverse;         // run blocks, warps and lanes last to first
  unsigned threads;         // of the host, that may share the work
};

struct Module {
  void (*call)(const char* arguments);  // the kernel; each argument has eight bytes
  char* (*shared_anchor)();             // an address among the library's `__shared__` variables
  long shared_offset, shared_bytes;     // where those start, from the anchor; set by emu_open
  bool serial;                          // its thread blocks cannot be shared among workers
};

using HostFunction = void (*)(const char* arguments, long item);

// A launch in a graph. `start` is emu_launch or emu_for_each.
struct Node {
  const char* (*start)(const void* code, const Launch* launch, const char* arguments);
  const void* code;
  const Launch* launch;
  const char* arguments;
};

using Word = unsigned long long;
using Collective = void (*)(void* const* operands, unsigned lanes);

// Each is done once for a warp, when its lanes have all come to it.
enum class Op : unsigned { ballot, shuffle, collective, ldmatrix, ldmatrix_trans, mma_k8_fp16, mma_k16_fp16, mma_k16_bf16 };
enum class Shuffle { index, up, down, butterfly };

}  // namespace emu

// Called by the host. emu_open returns the static shared bytes, and the others a failure or null.
EMU_API int emu_open(emu::Module* module);
EMU_API const char* emu_launch(const emu::Module* module, const emu::Launch* launch, const char* arguments);
EMU_API const char* emu_for_each(emu::HostFunction function, const emu::Launch* launch, const char* arguments);
EMU_API const char* emu_replay(const emu::Node* nodes, long count, long* reached);

// Dynamic shared memory is the worker's own. The sanitizer's is a constant, so that naming it is no access.
#ifdef EMU_SANITIZE
EMU_API char emu_dynamic_shared[];
#else
#define emu_dynamic_shared emu_own_dynamic_shared(&emu_module)
#endif
EMU_API emu::Module emu_module;  // defined by each kernel's library
EMU_API __attribute__((const)) char* emu_own_dynamic_shared(emu::Module* module) noexcept;

// Called by a kernel's threads. Those that park one all return a Word, so that each can end in a tail call.
EMU_API __attribute__((noreturn)) void emu_fail(const char* format, ...);
EMU_API emu::Word emu_barrier(int vote, int line);  // returns how many threads voted
EMU_API void emu_fence();
EMU_API emu::Word emu_ballot(unsigned mask, int vote);  // a mask of 0 means the lanes that are here
EMU_API emu::Word emu_shuffle(unsigned mask, emu::Word value, emu::Shuffle, int by, int width);
EMU_API emu::Word emu_mma(emu::Op, float* c, const unsigned* a, unsigned b0, unsigned b1);  // `a` has room for four
EMU_API emu::Word emu_ldmatrix(bool transpose, unsigned* out, const void* row);
EMU_API void emu_cp_async(void* shared, const void* global, int source_bytes, int bytes = 16);
EMU_API void emu_cp_async_commit();
EMU_API void emu_cp_async_wait(int pending_groups);
// Calls `op` once, when the lanes in `mask` have come, with what each passed as `operands`.
EMU_API emu::Word emu_collective(unsigned mask, emu::Collective op, void* operands);
EMU_API void emu_poll();  // the thread may be in a loop that waits for another's store
EMU_API int emu_named_barrier(unsigned name, int threads, bool wait, int vote);
EMU_API void emu_mbarrier_init(void* barrier, unsigned count);
// Returns twice the arrivals that were pending, plus the parity of the phase.
EMU_API emu::Word emu_mbarrier_arrive(void* barrier, unsigned count, bool drop);
EMU_API void emu_mbarrier_arrive_on_copies(void* barrier, bool counted);  // counted: among those expected
EMU_API bool emu_mbarrier_test(void* barrier, unsigned parity);           // whether that phase has ended

// Under the sanitizer, translated PTX announces each access, which must be aligned to its size.
EMU_API void emu_reads(const void* address, int bytes, bool atomic);
EMU_API void emu_writes(const void* address, int bytes, bool atomic);

// Under the sanitizer: griddepcontrol.wait, and ld.global.nc, which a compiler may move ahead of that.
EMU_API void emu_waits_for_earlier_kernels();
EMU_API void emu_reads_as_constant(const void* address);

// The two halves of an atomic, under the sanitizer.
EMU_API void emu_atomic_compares(const void* address);  // ahead of a CAS, a min or a max
EMU_API void emu_atomic_load(const void* address, void* value, int bytes);
EMU_API void emu_atomic_store(void* address, const void* value, int bytes);
