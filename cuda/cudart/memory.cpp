// Allocation, copies and memory hints, on the emulator's own checked versions.
#include "cudart.h"

namespace emu::cudart {
namespace {

cudaError_t hint(const char* call, const void* pointer) {
  Memory kind;
  if (emu_memory_at(pointer, &kind) && kind == Memory::managed) return cudaSuccess;
  emu_note((std::string(call) + " is given memory that is not from cudaMallocManaged, which most systems refuse").c_str());
  return cudaSuccess;
}

char* row_at(const cudaPitchedPtr& array, cudaPos at, size_t slice) {
  return static_cast<char*>(array.ptr) + ((at.z + slice) * array.ysize + at.y) * array.pitch + at.x;
}

}  // namespace

Work copying(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows, cudaMemcpyKind kind) {
  if (rows > 1 && (width > to_pitch || width > from_pitch)) refuse("a copy's width is above its pitch");
  return [=] {
    for (size_t row = 0; row < rows; ++row) emu_copy((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width, kind);
  };
}

Work copying(const cudaMemcpy3DParms& copy) {
  if (copy.srcArray || copy.dstArray) needs_gpu("CUDA arrays");
  return [=] {
    for (size_t slice = 0; slice < copy.extent.depth; ++slice) {
      copying(row_at(copy.dstPtr, copy.dstPos, slice), copy.dstPtr.pitch, row_at(copy.srcPtr, copy.srcPos, slice),
              copy.srcPtr.pitch, copy.extent.width, copy.extent.height, copy.kind)();
    }
  };
}

}  // namespace emu::cudart

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return emu_allocate(pointer, bytes, emu::Memory::device); }
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t) { return cudaMalloc(pointer, bytes); }
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) { return emu_allocate(pointer, bytes, emu::Memory::managed); }
cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return emu_allocate(pointer, bytes, emu::Memory::pinned); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) { return cudaMallocHost(pointer, bytes); }
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  return cudaMalloc(pointer, (*pitch = (width + 511) / 512 * 512) * height);
}
cudaError_t cudaMalloc3D(cudaPitchedPtr* array, cudaExtent extent) {
  array->xsize = extent.width, array->ysize = extent.height;
  return cudaMallocPitch(&array->ptr, &array->pitch, extent.width, extent.height * extent.depth);
}
cudaError_t cudaFree(void* pointer) { return emu_free(pointer, false), cudaSuccess; }
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  cudaStreamIsCapturing(stream, &status);
  if (status == cudaStreamCaptureStatusActive) needs_gpu("a graph that frees memory");
  return cudaFree(pointer);
}
cudaError_t cudaFreeHost(void* pointer) { return emu_free(pointer, true), cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return *free = emu_free_bytes(), *total = emu::Card().totalGlobalMem, cudaSuccess; }

cudaError_t cudaHostRegister(void*, size_t, unsigned) { return cudaSuccess; }
cudaError_t cudaHostUnregister(void*) { return cudaSuccess; }
cudaError_t cudaHostGetDevicePointer(void** device, void* pinned, unsigned) {
  if (emu::Memory kind; !emu_memory_at(pinned, &kind)) needs_gpu("a kernel on memory from cudaHostRegister");
  return *device = pinned, cudaSuccess;
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
  const cudaMemoryType types[] = {cudaMemoryTypeDevice, cudaMemoryTypeManaged, cudaMemoryTypeHost};
  emu::Memory kind;
  const bool known = emu_memory_at(pointer, &kind);
  *found = {known ? types[int(kind)] : cudaMemoryTypeUnregistered};
  if (known) found->devicePointer = const_cast<void*>(pointer);
  if (!known || kind != emu::Memory::device) found->hostPointer = const_cast<void*>(pointer);
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t cudaMemPrefetchAsync(const void* at, size_t, cudaMemLocation, unsigned, cudaStream_t) { return hint("cudaMemPrefetchAsync", at); }
cudaError_t cudaMemAdvise(const void* at, size_t, cudaMemoryAdvise, cudaMemLocation) { return hint("cudaMemAdvise", at); }
#else
cudaError_t cudaMemPrefetchAsync(const void* at, size_t, int, cudaStream_t) { return hint("cudaMemPrefetchAsync", at); }
cudaError_t cudaMemAdvise(const void* at, size_t, cudaMemoryAdvise, int) { return hint("cudaMemAdvise", at); }
#endif
cudaError_t cudaStreamAttachMemAsync(cudaStream_t, void* at, size_t, unsigned) { return hint("cudaStreamAttachMemAsync", at); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return submit(stream, copying(to, 0, from, 0, bytes, 1, kind));
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return submit(stream, copying(to, to_pitch, from, from_pitch, width, rows, kind));
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) { return cudaMemcpy2D(to, 0, from, 0, bytes, 1, kind); }
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows, cudaMemcpyKind kind) {
  return emu_synchronize(), cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, rows, kind);
}
cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream) { return submit(stream, copying(*copy)); }
cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) { return emu_synchronize(), cudaMemcpy3DAsync(copy); }

cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t rows, cudaStream_t stream) {
  return submit(stream, [=] {
    for (size_t row = 0; row < rows; ++row) emu_set((char*)to + row * pitch, value, width);
  });
}
cudaError_t cudaMemset3DAsync(cudaPitchedPtr array, int value, cudaExtent extent, cudaStream_t stream) {
  return submit(stream, [=] {
    for (size_t slice = 0; slice < extent.depth; ++slice) {
      for (size_t row = 0; row < extent.height; ++row) emu_set(row_at(array, {0, row, 0}, slice), value, extent.width);
    }
  });
}
cudaError_t cudaMemset3D(cudaPitchedPtr array, int value, cudaExtent extent) { return cudaMemset3DAsync(array, value, extent); }
cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t rows) { return cudaMemset2DAsync(to, pitch, value, width, rows); }
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) { return cudaMemset2DAsync(to, 0, value, bytes, 1, stream); }
cudaError_t cudaMemset(void* to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes); }
