// Pushes everything else out of the L2 cache by reading a larger buffer. Writing one would leave
// dirty lines, and the kernel timed next would pay for their write-back.

extern "C" __global__ void evict(const uint4* __restrict__ filler, int pieces, unsigned* __restrict__ sink) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= pieces) return;
  const uint4 piece = filler[at];
  // The filler is zeros, but the compiler cannot know that, and so must keep the load.
  if (piece.x | piece.y | piece.z | piece.w) *sink = 1;
}
