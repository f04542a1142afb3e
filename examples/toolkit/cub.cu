// RMSNorm or LayerNorm with CUB's BlockReduce. A thread block per row.
#include <cub/block/block_reduce.cuh>

#include "row_norm.cuh"

// CUB gives the sum to thread 0 alone, which passes it on.
struct CubSum {
  __device__ float operator()(float value) const {
    using Reduce = cub::BlockReduce<float, THREADS>;
    __shared__ typename Reduce::TempStorage storage;
    __shared__ float total;
    value = Reduce(storage).Sum(value);
    if (threadIdx.x == 0) total = value;
    __syncthreads();  // the total is there, and `storage` may be used again
    return total;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) normalise(
    const scalar_t* x, const scalar_t* weight, const scalar_t* bias, scalar_t* out, scalar_t* residual,
    int size, float eps, bool centered) {
  normalise_row(x, weight, bias, out, residual, size, eps, centered, CubSum());
}
