// Errors, and a program's questions about the card and about a kernel.
#include "cudart.h"

namespace emu::cudart {
namespace {

const Card card;
std::map<cudaLimit, size_t> limits;

const std::map<cudaError_t, std::pair<const char*, const char*>> ERRORS = {
#define EMU_ERROR_ROW(name, text) {name, {#name, text}},
    EMU_ERRORS(EMU_ERROR_ROW)};

const std::map<cudaDeviceAttr, size_t> ATTRIBUTES = {
    {cudaDevAttrComputeCapabilityMajor, card.major},
    {cudaDevAttrComputeCapabilityMinor, card.minor},
    {cudaDevAttrMultiProcessorCount, card.multiProcessorCount},
    {cudaDevAttrWarpSize, card.warpSize},
    {cudaDevAttrMaxThreadsPerBlock, card.maxThreadsPerBlock},
    {cudaDevAttrMaxThreadsPerMultiProcessor, card.maxThreadsPerMultiProcessor},
    {cudaDevAttrMaxBlocksPerMultiprocessor, card.maxBlocksPerMultiProcessor},
    {cudaDevAttrMaxBlockDimX, card.maxThreadsDim[0]},
    {cudaDevAttrMaxBlockDimY, card.maxThreadsDim[1]},
    {cudaDevAttrMaxBlockDimZ, card.maxThreadsDim[2]},
    {cudaDevAttrMaxGridDimX, card.maxGridSize[0]},
    {cudaDevAttrMaxGridDimY, card.maxGridSize[1]},
    {cudaDevAttrMaxGridDimZ, card.maxGridSize[2]},
    {cudaDevAttrMaxRegistersPerBlock, card.regsPerBlock},
    {cudaDevAttrMaxRegistersPerMultiprocessor, card.regsPerMultiprocessor},
    {cudaDevAttrMaxSharedMemoryPerBlock, card.sharedMemPerBlock},
    {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.sharedMemPerBlockOptin},
    {cudaDevAttrMaxSharedMemoryPerMultiprocessor, card.sharedMemPerMultiprocessor},
    {cudaDevAttrReservedSharedMemoryPerBlock, card.sharedMemPerMultiprocessor - card.sharedMemPerBlockOptin},
    {cudaDevAttrTotalConstantMemory, card.totalConstMem},
    {cudaDevAttrClockRate, card.clockRate},
    {cudaDevAttrMemoryClockRate, card.memoryClockRate},
    {cudaDevAttrGlobalMemoryBusWidth, card.memoryBusWidth},
    {cudaDevAttrL2CacheSize, card.l2CacheSize},
    {cudaDevAttrManagedMemory, card.managedMemory},
    {cudaDevAttrUnifiedAddressing, card.unifiedAddressing},
    {cudaDevAttrCanMapHostMemory, card.canMapHostMemory},
    {cudaDevAttrAsyncEngineCount, card.asyncEngineCount},
};

}  // namespace
}  // namespace emu::cudart

cudaError_t cudaGetLastError() { return emu_last_error(true); }
cudaError_t cudaPeekAtLastError() { return emu_last_error(false); }
const char* cudaGetErrorName(cudaError_t error) { return ERRORS.count(error) ? ERRORS.at(error).first : "cudaErrorUnknown"; }
const char* cudaGetErrorString(cudaError_t error) { return ERRORS.count(error) ? ERRORS.at(error).second : "unknown error"; }

cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return device ? emu_error(cudaErrorInvalidDevice) : cudaSuccess; }
cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceReset() { return cudaDeviceSynchronize(); }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) { return limits[limit] = value, cudaSuccess; }
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) { return *value = limits[limit], cudaSuccess; }
EMU_API cudaError_t cudaProfilerStart() { return cudaSuccess; }
EMU_API cudaError_t cudaProfilerStop() { return cudaSuccess; }

// The card has none of the features that are not listed.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return *value = ATTRIBUTES.count(attribute) ? ATTRIBUTES.at(attribute) : 0, cudaSetDevice(device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int device) {
  *found = {};
#define EMU_COPY(field) memcpy(&found->field, &card.field, sizeof card.field)
  EMU_COPY(name), EMU_COPY(major), EMU_COPY(minor), EMU_COPY(multiProcessorCount), EMU_COPY(warpSize);
  EMU_COPY(maxThreadsPerBlock), EMU_COPY(maxThreadsPerMultiProcessor), EMU_COPY(maxBlocksPerMultiProcessor);
  EMU_COPY(maxThreadsDim), EMU_COPY(maxGridSize), EMU_COPY(regsPerBlock), EMU_COPY(regsPerMultiprocessor);
  EMU_COPY(totalGlobalMem), EMU_COPY(totalConstMem), EMU_COPY(memPitch), EMU_COPY(textureAlignment);
  EMU_COPY(sharedMemPerBlock), EMU_COPY(sharedMemPerBlockOptin), EMU_COPY(sharedMemPerMultiprocessor);
  EMU_COPY(memoryBusWidth), EMU_COPY(l2CacheSize), EMU_COPY(managedMemory), EMU_COPY(unifiedAddressing);
  EMU_COPY(canMapHostMemory), EMU_COPY(asyncEngineCount);
  return cudaSetDevice(device);
}

cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (size_t(value) + kernel_of(function).static_shared > card.sharedMemPerBlockOptin) return emu_error(cudaErrorInvalidValue);
  return emu_allow_shared(value), cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void* function) {
  const Kernel& kernel = kernel_of(function);
  *found = {size_t(kernel.static_shared)};
  found->maxThreadsPerBlock = kernel.max_threads;
  found->maxDynamicSharedSizeBytes = card.sharedMemPerBlock - kernel.static_shared;
  found->ptxVersion = found->binaryVersion = 10 * card.major + card.minor;
  return cudaSuccess;
}

// Threads and shared memory limit it. PTX does not say how many registers a kernel needs.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads, size_t dynamic_shared) {
  const Kernel& kernel = kernel_of(function);
  if (threads <= 0) return emu_error(cudaErrorInvalidValue);
  emu_note("occupancy here leaves out the kernel's registers, so a card's may be lower");
  const size_t shared = kernel.static_shared + dynamic_shared + ATTRIBUTES.at(cudaDevAttrReservedSharedMemoryPerBlock);
  *blocks = std::min({card.maxBlocksPerMultiProcessor, card.maxThreadsPerMultiProcessor / ((threads + 31) / 32 * 32),
                      int(card.sharedMemPerMultiprocessor / shared)});
  if (threads > kernel.max_threads) *blocks = 0;
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function, int threads, size_t shared, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}
