// out = x @ weight.T on tensor cores, by inline PTX. A thread block makes 16 rows by 32 columns, 8 to a warp.
#include <cuda_fp16.h>

constexpr int ROWS = 16, COLUMNS = 32, DEPTH = 32;
constexpr int STRIDE = DEPTH + 8;  // the padding keeps a fragment's rows out of each other's banks

// Copies a tile of a [lines, k] matrix, with zeros beyond its edges.
template <int LINES>
__device__ void load_tile(__half (&tile)[LINES][STRIDE], const __half* matrix, int first, int lines, int start, int k) {
  for (int i = threadIdx.x; i < LINES * DEPTH; i += blockDim.x) {
    const int line = first + i / DEPTH, at = start + i % DEPTH;
    tile[i / DEPTH][i % DEPTH] = line < lines && at < k ? matrix[int64_t(line) * k + at] : __half(0);
  }
}

__device__ unsigned pair_at(const __half* address) { return *reinterpret_cast<const unsigned*>(address); }

extern "C" __global__ void __launch_bounds__(128) multiply(
    const __half* x,       // [rows, k]
    const __half* weight,  // [n, k]
    __half* out,           // [rows, n]
    int rows, int n, int k) {
  __shared__ __align__(16) __half x_tile[ROWS][STRIDE], weight_tile[COLUMNS][STRIDE];
  // In each fragment a lane holds two neighbours, from `pair` on, of line `line`.
  const int warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  float sums[4] = {};
  for (int start = 0; start < k; start += DEPTH) {
    load_tile(x_tile, x, blockIdx.y * ROWS, rows, start, k);
    load_tile(weight_tile, weight, blockIdx.x * COLUMNS, n, start, k);
    __syncthreads();  // the tiles are whole
    for (int at = pair; at < DEPTH; at += 8) {
      const unsigned upper = pair_at(&x_tile[line][at]), lower = pair_at(&x_tile[line + 8][at]);
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(upper), "r"(lower), "r"(pair_at(&weight_tile[8 * warp + line][at])));
    }
    __syncthreads();  // every warp is done with them
  }
  for (int i = 0; i < 4; ++i) {
    const int row = blockIdx.y * ROWS + line + i / 2 * 8, column = blockIdx.x * COLUMNS + 8 * warp + pair + i % 2;
    if (row < rows && column < n) out[int64_t(row) * n + column] = __float2half(sums[i]);
  }
}
