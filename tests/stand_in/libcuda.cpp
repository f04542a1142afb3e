// The calls that are made on `libcuda.so.1` itself: by the engine's probe for a GPU and its dependent
// launches, and by NVRTC. Those that CuPy makes are answered in Python.
#include <stdlib.h>

#define API extern "C" __attribute__((visibility("default"))) int

constexpr int NO_DEVICE = 100, NOT_SUPPORTED = 801;

static const char* cards() { return getenv("CUPYENGINE_STAND_IN"); }

API cuInit(unsigned) { return cards() ? 0 : NO_DEVICE; }

API cuDeviceGetCount(int* count) {
  *count = cards() != nullptr;
  for (const char* at = cards(); at && *at; ++at) *count += *at == ',';
  return 0;
}

API cuDriverGetVersion(int* version) {
  *version = 12090;
  return 0;
}

// Python answers this one too, through a pointer that it sets.
extern "C" {
__attribute__((visibility("default"))) int (*launch_in_python)(const void*, void*, void**, void**);
}

API cuLaunchKernelEx(const void* config, void* function, void** parameters, void** extra) {
  return launch_in_python(config, function, parameters, extra);
}

// NVRTC asks for the driver's cache of compiled kernels, and crashes if this function is missing.
API cuGetExportTable(const void**, const void*) { return NOT_SUPPORTED; }
