// The library, as one unit.
#include "devices.cpp"
#include "graphs.cpp"
#include "kernels.cpp"
#include "memory.cpp"
#if __has_include(<cublas_v2.h>)
#include "cublas.cpp"
#endif
#if __has_include(<curand.h>)
#include "curand.cpp"
#endif
