// Copies cache blocks. A thread owns the same few elements of every block in one plane and makes
// the copies in order, so a block can be one copy's source and a later copy's destination.
#include "dtypes.cuh"

extern "C" __global__ void copy_blocks(
    scalar_t* blocks,                // [plane, block, size]
    const int2* __restrict__ pairs,  // [copy]: source, destination
    int copies, int num_blocks, int size) {
  using Piece = Pack<scalar_t, VECTOR>;
  const int column = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
  if (column >= size) return;
  blocks += int64_t(blockIdx.x) * num_blocks * size + column;
  for (int copy = 0; copy < copies; ++copy) {
    const int2 pair = pairs[copy];
    *reinterpret_cast<Piece*>(blocks + int64_t(pair.y) * size) = *reinterpret_cast<Piece*>(blocks + int64_t(pair.x) * size);
  }
}
