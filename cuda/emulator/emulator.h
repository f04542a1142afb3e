// Included ahead of a `.cu` file, this makes it plain C++: CUDA's keywords and built-in functions.
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/types.h>  // uint and ushort
#include <time.h>

#include "abi.h"
#include "arithmetic.h"
#include "entry.h"
#include "synchronise.h"
#include "thread.h"
#include "vectors.h"

#define CUPYENGINE_EMULATOR 1
#ifdef EMU_SANITIZE
// With every call inlined, an address in the code is one path through the source. The alignments
// leave a gap after each variable, where an access that runs off its end is caught.
#define __global__ __attribute__((flatten, noinline))
#define __constant__ __attribute__((aligned(4096)))
#define __shared__ thread_local __attribute__((aligned(65536)))
#else
#define __global__
#define __constant__
#define __shared__ thread_local
#endif
#define __device__
#define __host__
#define __managed__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
// Other threads write while this one is parked, which `restrict` would let the compiler ignore.
#define __restrict__

#define __trap() emu_fail("%s:%d: trap", __FILE__, __LINE__)

constexpr int warpSize = 32;
inline long long clock64() { return clock(); }

namespace emu {

struct Symbol {
  const void* address;
  size_t bytes;
};

}  // namespace emu

// What the device appends to a source, so that it can find the kernel and its `__constant__`s.
#define EMU_MODULE(...) EMU_ENTRY([](const char* arguments) { emu::call(__VA_ARGS__, arguments); })
#define EMU_ENTRY(...)                                    \
  emu::Module emu_module = {__VA_ARGS__, [] {             \
                              static thread_local char emu_anchor; \
                              return &emu_anchor;         \
                            }};
#define EMU_CONSTANT(name, qualified)         \
  EMU_API emu::Symbol emu_constant_##name;    \
  emu::Symbol emu_constant_##name = {&qualified, sizeof qualified};
