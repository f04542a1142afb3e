// Goes ahead of a program. CUDA 13 has dropped these spellings, which most textbooks use.
#pragma once

#if CUDART_VERSION >= 13000
inline cudaMemLocation emu_location(int device) {
  return {device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice, {device}};
}
inline cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, int device, cudaStream_t stream = 0) {
  return cudaMemPrefetchAsync(pointer, bytes, emu_location(device), 0, stream);
}
inline cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise advice, int device) {
  return cudaMemAdvise(pointer, bytes, advice, emu_location(device));
}
inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
#endif
