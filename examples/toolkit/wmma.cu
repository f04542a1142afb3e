// out = x @ weight.T on tensor cores, by wmma. A thread block makes 16 rows by 32 columns, 16 to a warp.
#include <cuda_fp16.h>
#include <mma.h>

namespace wmma = nvcuda::wmma;

constexpr int ROWS = 16, COLUMNS = 32, DEPTH = 16;

extern "C" __global__ void __launch_bounds__(64) multiply(
    const __half* x,       // [rows, k]
    const __half* weight,  // [n, k]
    __half* out,           // [rows, n]
    int rows, int n, int k) {
  // wmma moves whole tiles, so the ragged edges go through shared memory.
  __shared__ __align__(32) __half tiles[ROWS + COLUMNS][DEPTH];  // x's rows, then the weight's
  __shared__ __align__(32) float product[ROWS][COLUMNS];
  const int warp = threadIdx.x / 32, first_row = blockIdx.y * ROWS, first_column = blockIdx.x * COLUMNS;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 0.0f);

  for (int start = 0; start < k; start += DEPTH) {
    for (int i = threadIdx.x; i < (ROWS + COLUMNS) * DEPTH; i += blockDim.x) {
      const bool of_x = i < ROWS * DEPTH;
      const int line = i / DEPTH + (of_x ? first_row : first_column - ROWS), at = start + i % DEPTH;
      const bool inside = line < (of_x ? rows : n) && at < k;
      tiles[i / DEPTH][i % DEPTH] = inside ? (of_x ? x : weight)[int64_t(line) * k + at] : __half(0);
    }
    __syncthreads();  // the tiles are whole
    wmma::load_matrix_sync(a, tiles[0], DEPTH);
    wmma::load_matrix_sync(b, tiles[ROWS + 16 * warp], DEPTH);
    wmma::mma_sync(sums, a, b, sums);
    __syncthreads();  // both warps are done with them
  }
  wmma::store_matrix_sync(&product[0][16 * warp], sums, COLUMNS, wmma::mem_row_major);
  __syncthreads();  // the product is whole
  for (int i = threadIdx.x; i < ROWS * COLUMNS; i += blockDim.x) {
    const int row = first_row + i / COLUMNS, column = first_column + i % COLUMNS;
    if (row < rows && column < n) out[int64_t(row) * n + column] = __float2half(product[i / COLUMNS][i % COLUMNS]);
  }
}
