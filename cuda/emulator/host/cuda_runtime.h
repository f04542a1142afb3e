// Stands in for NVIDIA's header of this name: enough of the runtime API for a textbook program.
// Work is done as it is queued, so streams and events order nothing.
#pragma once

#include <stdlib.h>

#include "../emulator.h"
#include "api.h"
#include "devices.h"
#include "launch.h"

#define CUDART_VERSION 12000

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
struct CUstream_st {};
struct CUevent_st {
  double recorded_ms = -1;
};

enum { cudaStreamDefault, cudaStreamNonBlocking };
enum { cudaEventDefault, cudaEventBlockingSync, cudaEventDisableTiming };
enum { cudaHostAllocDefault, cudaHostAllocPortable, cudaHostAllocMapped, cudaHostAllocWriteCombined = 4 };
enum { cudaMemAttachGlobal = 1, cudaCpuDeviceId = -1 };

inline cudaError_t cudaGetLastError() { return emu_last_error(true); }
inline cudaError_t cudaPeekAtLastError() { return emu_last_error(false); }

#define EMU_ERROR_TEXT(name, text) error == name ? text:
#define EMU_ERROR_NAME(name, text) error == name ? #name:
inline const char* cudaGetErrorString(cudaError_t error) { return EMU_ERRORS(EMU_ERROR_TEXT) "unknown error"; }
inline const char* cudaGetErrorName(cudaError_t error) { return EMU_ERRORS(EMU_ERROR_NAME) "cudaErrorUnknown"; }

inline cudaError_t cudaDeviceSynchronize() { return emu_synchronize(), cudaSuccess; }
inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
inline cudaError_t cudaDeviceReset() { return cudaDeviceSynchronize(); }

template <class T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) { return emu_allocate((void**)pointer, bytes, emu::Memory::device); }
template <class T>
cudaError_t cudaMallocAsync(T** pointer, size_t bytes, cudaStream_t) { return cudaMalloc(pointer, bytes); }
template <class T>
cudaError_t cudaMallocManaged(T** pointer, size_t bytes, unsigned = 0) {
  return emu_allocate((void**)pointer, bytes, emu::Memory::managed);
}
template <class T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes, unsigned = 0) {
  return emu_allocate((void**)pointer, bytes, emu::Memory::pinned);
}
template <class T>
cudaError_t cudaHostAlloc(T** pointer, size_t bytes, unsigned) { return cudaMallocHost(pointer, bytes); }
template <class T>
cudaError_t cudaHostGetDevicePointer(T** device, void* pinned, unsigned) { return *device = (T*)pinned, cudaSuccess; }
template <class T>
cudaError_t cudaMallocPitch(T** pointer, size_t* pitch, size_t width, size_t height) {
  return cudaMalloc(pointer, (*pitch = (width + 511) / 512 * 512) * height);
}
inline cudaError_t cudaFree(void* pointer) { return emu_free(pointer, false), cudaSuccess; }
inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return cudaFree(pointer); }
inline cudaError_t cudaFreeHost(void* pointer) { return emu_free(pointer, true), cudaSuccess; }
inline cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t = 0) { return cudaSuccess; }

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t = 0) {
  return emu_copy(to, from, bytes, kind), cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return emu_synchronize(), cudaMemcpyAsync(to, from, bytes, kind);
}
inline cudaError_t cudaMemcpy2D(
    void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height, cudaMemcpyKind kind) {
  if (width > to_pitch || width > from_pitch) return emu_error(cudaErrorInvalidValue);
  for (size_t row = 0; row < height; ++row) cudaMemcpy((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width, kind);
  return cudaSuccess;
}
inline cudaError_t cudaMemset(void* to, int value, size_t bytes) { return emu_set(to, value, bytes), cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t = 0) { return cudaMemset(to, value, bytes); }

template <class T>
cudaError_t cudaMemcpyToSymbol(
    const T& symbol, const void* from, size_t bytes, size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpy(emu_symbol((const void*)&symbol, offset, bytes), from, bytes, kind);
}
template <class T>
cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t = 0) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(
    void* to, const T& symbol, size_t bytes, size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpy(to, emu_symbol((const void*)&symbol, offset, bytes), bytes, kind);
}
template <class T>
cudaError_t cudaGetSymbolAddress(void** pointer, const T& symbol) {
  return *pointer = emu_symbol((const void*)&symbol, 0, 0), cudaSuccess;
}

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new CUstream_st, cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0) { return cudaSuccess; }

inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) { return *event = new CUevent_st, cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaEventQuery(cudaEvent_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = 0) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return event->recorded_ms = now.tv_sec * 1e3 + now.tv_nsec * 1e-6, cudaSuccess;
}
inline cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  if (start->recorded_ms < 0 || end->recorded_ms < 0) return emu_error(cudaErrorInvalidResourceHandle);
  return *ms = end->recorded_ms - start->recorded_ms, cudaSuccess;
}
