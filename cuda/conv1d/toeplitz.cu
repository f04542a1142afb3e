// For long filters in 16 bits. Its one idea: with the signal cut into rows of 16, the convolution is a
// product with the Toeplitz matrix T[m][k] = taps[k - m], which tensor cores can do:
//   out[16 r + m] = sum over s, and k below 16, of T[m][16 s + k] * x[16 (r + s) + k]
// Column n of a warp's product j is row r = 8 n + j. Product j at step s then takes the same operand as
// product j + 1 at step s - 1, so operands slide through registers, and one load feeds eight products.
//
// The matrix has zeros in its corners, so an infinity or a NaN spoils up to 30 outputs more than it should.
#include "signal.cuh"
#include "tensor_core.cuh"

constexpr int PRODUCTS = 8;            // per warp and step
constexpr int RUN = 16 * PRODUCTS;     // outputs in one column of all of a warp's products
constexpr int TILE = THREADS / 32 * 8 * RUN;
constexpr int CHUNK = 1024;            // columns of T in shared memory at a time
static_assert(TILE == THREADS * OUTPUTS && CHUNK % RUN == 0, "bad specialisation");

// A gap of 16 bytes after each run puts the 8 rows of an ldmatrix tile in different banks.
__device__ __forceinline__ constexpr unsigned spread(unsigned i) { return i + i / RUN * 8; }

// The B operands of the next PRODUCTS steps.
__device__ __forceinline__ void load_operands(unsigned (*operands)[2], const scalar_t* run) {
#pragma unroll
  for (int j = 0; j < PRODUCTS; j += 2) {
    unsigned two[4];
    ptx::ldmatrix_x4(two, run + 16 * j);
    operands[j][0] = two[0], operands[j][1] = two[1], operands[j + 1][0] = two[2], operands[j + 1][1] = two[3];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) conv1d_toeplitz(
    const scalar_t* __restrict__ x,     // [signal, length]
    const scalar_t* __restrict__ taps,  // [num_taps]
    scalar_t* __restrict__ out,         // [signal, out_length]
    int length, int out_length, int num_taps, int left, int tiles_per_signal) {
  __shared__ __align__(16) scalar_t inputs[spread(TILE + CHUNK)];
  __shared__ __align__(4) scalar_t pairs[CHUNK + 16][2];  // pair i is taps i - 16 and i - 15 of the chunk
  const Tile tile = locate_tile(blockIdx.x, tiles_per_signal, TILE, x, out, length, out_length);
  const int lane = threadIdx.x % 32, warp_first = threadIdx.x / 32 * 8 * RUN;
  const unsigned* diagonal = reinterpret_cast<const unsigned*>(pairs) + 16 + 2 * (lane % 4) - lane / 4;
  const bool needed = tile.first + warp_first < out_length;

  float sums[PRODUCTS][4] = {};
  for (int done = 0; done < num_taps + 15; done += CHUNK) {
    const int count = min(num_taps + 15 - done, CHUNK);
    gather<TILE + CHUNK>(tile.x, length, tile.first + done - left, TILE + count - 16,
                         [&](int i, scalar_t value) { inputs[spread(i)] = value; });
    gather<CHUNK + 17>(taps, num_taps, done - 16, CHUNK + 17, [&](int i, scalar_t value) {
      if (i < CHUNK + 16) pairs[i][0] = value;
      if (i > 0) pairs[i - 1][1] = value;
    });
    __syncthreads();
    if (needed) {
      const scalar_t* run = inputs + spread(warp_first + lane % 8 * RUN) + lane / 8 * 8;
      unsigned b[2 * PRODUCTS][2], below = diagonal[-8];
      load_operands(b, run);
      for (int k = 0; k < count; k += RUN) {
        load_operands(b + PRODUCTS, run += spread(RUN));
#pragma unroll
        for (int s = 0; s < PRODUCTS; ++s) {
          const unsigned on = diagonal[k + 16 * s], above = diagonal[k + 16 * s + 8];
          const unsigned a[4] = {on, below, above, on};
          below = above;
          if (k + 16 * s >= count) continue;
#pragma unroll
          for (int j = 0; j < PRODUCTS; ++j) mma<scalar_t>(sums[j], a, b[j + s][0], b[j + s][1]);
        }
#pragma unroll
        for (int j = 0; j < PRODUCTS; ++j) b[j][0] = b[j + PRODUCTS][0], b[j][1] = b[j + PRODUCTS][1];
      }
    }
    __syncthreads();
  }

  // Out through shared memory, so that a warp writes neighbours.
  scalar_t* mine = inputs + spread(warp_first + 2 * (lane % 4) * RUN) + lane / 4;
#pragma unroll
  for (int j = 0; j < PRODUCTS; ++j) {
#pragma unroll
    for (int i = 0; i < 4; ++i) mine[i % 2 * spread(RUN) + 16 * j + i / 2 * 8] = from_float<scalar_t>(sums[j][i]);
  }
  __syncthreads();
#pragma unroll
  for (int e = 0; e < OUTPUTS; ++e) {
    const int i = e * THREADS + threadIdx.x;
    if (tile.first + i < out_length) tile.out[tile.first + i] = inputs[spread(i)];
  }
}
