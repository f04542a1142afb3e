// Included ahead of a `.cu` file, this makes it plain C++: CUDA's keywords and built-in functions.
#pragma once

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <utility>

#include "abi.h"
#include "arithmetic.h"
#include "synchronise.h"
#include "vectors.h"

#define CUPYENGINE_EMULATOR 1
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ thread_local
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
// Other threads write while this one is parked, which `restrict` would let the compiler ignore.
#define __restrict__

#undef assert
#define assert(holds) ((holds) ? void() : emu_fail("%s:%d: assertion `%s` failed", __FILE__, __LINE__, #holds))
#define __trap() emu_fail("%s:%d: trap", __FILE__, __LINE__)

constexpr int warpSize = 32;

namespace emu {

template <class Element>
Element* dynamic_shared() {
  return reinterpret_cast<Element*>(emu_dynamic_shared);
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), const char* arguments, std::index_sequence<I...>) {
  kernel(*reinterpret_cast<const Parameters*>(arguments + 8 * I)...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const char* arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

struct Symbol {
  const void* address;
  size_t bytes;
};

}  // namespace emu

// What the device appends to a source, so that it can find the kernel and its `__constant__`s.
#define EMU_MODULE(...)                                                    \
  EMU_API emu::Module emu_module;                                          \
  emu::Module emu_module = {                                               \
      [](const char* arguments) { emu::call(__VA_ARGS__, arguments); },    \
      [] {                                                                 \
        static thread_local char anchor;                                   \
        return &anchor;                                                    \
      }};
#define EMU_CONSTANT(name)                    \
  EMU_API emu::Symbol emu_constant_##name;    \
  emu::Symbol emu_constant_##name = {&name, sizeof name};
