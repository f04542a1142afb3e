// The types of CUDA's runtime API, and the calls that the emulator's runtime answers.
#pragma once

#include <stddef.h>

#include "../abi.h"

#ifndef __DRIVER_TYPES_H__  // NVIDIA's own, for the files in cudart/
enum cudaError {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorLaunchFailure = 719,
  cudaErrorUnknown = 999,
};
using cudaError_t = cudaError;

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
#endif

#define EMU_ERRORS(X)                                                                                      \
  X(cudaSuccess, "no error") X(cudaErrorInvalidValue, "invalid argument")                                  \
  X(cudaErrorMemoryAllocation, "out of memory") X(cudaErrorInvalidDevice, "invalid device ordinal")        \
  X(cudaErrorInvalidResourceHandle, "invalid resource handle")

namespace emu {

enum class Memory { device, managed, pinned };

struct Argument {
  const void* pointer;  // null for anything else
  int itemsize;
  bool read_only;
};

struct Call {
  const char *place, *kernel;
  dim3 grid, block;
  size_t dynamic_shared;
  void (*run)(const char* closure);
  const void* closure;
  const Argument* arguments;
  int argument_count;
};

}  // namespace emu

EMU_API cudaError_t emu_error(cudaError_t error);  // records and returns it
EMU_API cudaError_t emu_last_error(bool clear);
EMU_API cudaError_t emu_allocate(void** pointer, size_t bytes, emu::Memory);
EMU_API void emu_free(void* pointer, bool pinned);
EMU_API void emu_copy(void* to, const void* from, size_t bytes, cudaMemcpyKind);
EMU_API void emu_set(void* to, int value, size_t bytes);
EMU_API void* emu_symbol(const void* symbol, size_t offset, size_t bytes);
EMU_API void emu_synchronize();
EMU_API void emu_allow_shared(int bytes);
EMU_API void emu_call(const emu::Call* call);

// For the libraries in cudart/.
EMU_API const char* emu_host_place();
EMU_API __attribute__((noreturn)) void emu_refuse(const char* why);
EMU_API void emu_note(const char* remark);
EMU_API bool emu_memory_at(const void* pointer, emu::Memory* kind);
EMU_API size_t emu_free_bytes();
// A library's kernel reads or writes these bytes of its argument `what`.
EMU_API void emu_use(const char* what, const void* pointer, size_t bytes, bool write);
