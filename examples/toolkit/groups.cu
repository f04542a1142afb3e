// RMSNorm or LayerNorm with cooperative groups. A thread block per row.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "row_norm.cuh"

namespace cg = cooperative_groups;

// Each warp reduces its own values, and then all of them reduce the warps' sums.
struct GroupSum {
  __device__ float operator()(float value) const {
    __shared__ float warp_sums[THREADS / 32];
    const cg::thread_block block = cg::this_thread_block();
    const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
    value = cg::reduce(warp, value, cg::plus<float>());
    if (warp.thread_rank() == 0) warp_sums[warp.meta_group_rank()] = value;
    block.sync();  // every warp's sum is there
    value = warp.thread_rank() < warp.meta_group_size() ? warp_sums[warp.thread_rank()] : 0.0f;
    block.sync();  // and has been read, before the next call writes it
    return cg::reduce(warp, value, cg::plus<float>());
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) normalise(
    const scalar_t* x, const scalar_t* weight, const scalar_t* bias, scalar_t* out, scalar_t* residual,
    int size, float eps, bool centered) {
  normalise_row(x, weight, bias, out, residual, size, eps, centered, GroupSum());
}
