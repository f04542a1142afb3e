// Writes the device's clock into a slot. Unlike a CUDA event, a kernel can take the time inside a graph.

#include "ptx.cuh"

extern "C" __global__ void timestamp(long long* __restrict__ nanoseconds, int slot) {
  nanoseconds[slot] = ptx::globaltimer();
}
