// The runtime API's questions about the card, and its settings for a kernel.
#pragma once

#include "api.h"
#include "card.h"

struct cudaDeviceProp : emu::Card {};

enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrWarpSize,
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxThreadsPerMultiProcessor,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaFuncCache { cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual };

inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaSetDevice(int device) { return device ? emu_error(cudaErrorInvalidDevice) : cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int device) { return *card = {}, cudaSetDevice(device); }

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const cudaDeviceProp card;
  const int values[] = {card.maxThreadsPerBlock, int(card.sharedMemPerBlock), int(card.sharedMemPerBlockOptin), card.warpSize,
                        card.multiProcessorCount, card.maxThreadsPerMultiProcessor, card.major, card.minor};
  return *value = values[attribute], cudaSetDevice(device);
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (size_t(value) > cudaDeviceProp().sharedMemPerBlockOptin) return emu_error(cudaErrorInvalidValue);
  return emu_allow_shared(value), cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel*, cudaFuncCache) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
