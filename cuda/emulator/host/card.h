// The one card that a program finds. Its limits on a launch are those of an sm_90.
#pragma once

#include <stddef.h>

namespace emu {

// The names are those of cudaDeviceProp.
struct Card {
  char name[256] = "cupyengine CPU device";
  int major = 9, minor = 0, multiProcessorCount = 6, warpSize = 32;
  int maxThreadsPerBlock = 1024, maxThreadsPerMultiProcessor = 2048, maxBlocksPerMultiProcessor = 32;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {2147483647, 65535, 65535};
  int regsPerBlock = 65536, regsPerMultiprocessor = 65536;
  size_t totalGlobalMem = size_t(4) << 30, totalConstMem = 64 * 1024, memPitch = 2147483647, textureAlignment = 512;
  size_t sharedMemPerBlock = 48 * 1024, sharedMemPerBlockOptin = 227 * 1024, sharedMemPerMultiprocessor = 228 * 1024;
  int clockRate = 1000000, memoryClockRate = 1000000, memoryBusWidth = 64, l2CacheSize = 1 << 20;
  int managedMemory = 1, unifiedAddressing = 1, canMapHostMemory = 1, deviceOverlap = 1, asyncEngineCount = 1;
  int concurrentKernels = 0, concurrentManagedAccess = 0, cooperativeLaunch = 0, integrated = 0, ECCEnabled = 0;
};

}  // namespace emu
