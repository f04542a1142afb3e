// Split-KV decode on tensor cores. Its one idea: the query heads that share a KV head are the rows
// of one mma tile, so every key and value is read once, and the kernel runs at the speed of memory.
//
// A thread block serves one chunk of one sequence. Each warp takes every fourth slab through its own
// ring of STAGES asynchronous copies, so the main loop needs no barrier between warps.
#include "flash_tiles.cuh"
#include "kv_splits.cuh"

constexpr int HALVES = HEADS > 8 ? 2 : 1;
static_assert(HEADS <= 16 && GROUP % HEADS == 0 && STAGES >= 2, "bad specialisation");

struct Stage {
  scalar_t k[SLAB * HEAD_DIM], v[SLAB * HEAD_DIM];
};
static_assert(sizeof(WarpState) <= STAGES * sizeof(Stage), "a warp leaves its state in its own ring");

// The queries as A operands, straight from global memory. Rows past the last head are zeros.
__device__ __forceinline__ void load_queries(unsigned (&fragments)[SLICES][1][4], const scalar_t* queries) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 4 * SLICES; ++i) {
    const int head = lane / 4 + 8 * (i % 2), dim = 8 * (i / 2) + 2 * (lane % 4);
    const bool used = i % 2 < HALVES && head < HEADS;
    fragments[i / 4][0][i % 4] = used ? *reinterpret_cast<const unsigned*>(queries + head * HEAD_DIM + dim) : 0;
  }
}

__device__ __forceinline__ void store_state(WarpState& state, const Softmax<1, HALVES>& softmax, float scale_log2) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < HALVES; ++half) {
    const int head = lane / 4 + 8 * half;
    if (head >= HEADS) continue;
    if (lane % 4 == 0) {
      state.largest[head] = softmax.largest[0][half] * scale_log2;
      state.total[head] = softmax.total[0][half];
    }
#pragma unroll
    for (int i = 0; i < 2 * SLICES; ++i) {
      *reinterpret_cast<float2*>(&state.result[head][8 * i + 2 * (lane % 4)]) =
          make_float2(softmax.result[0][i][2 * half], softmax.result[0][i][2 * half + 1]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) flash_decode(
    const scalar_t* __restrict__ q,         // [token, head, dim]
    const scalar_t* __restrict__ k_blocks,  // [block, kv_head, token, dim]
    const scalar_t* __restrict__ v_blocks,  // the same
    scalar_t* __restrict__ out,             // [token, head, dim]
    const int* __restrict__ block_tables, int table_stride, float scale,
    const int* __restrict__ plan, float* partials, float* log_sums, int* arrivals) {
  extern __shared__ __align__(128) char memory[];
  constexpr int STRIDE = SLAB * WARPS;  // keys from one of a warp's slabs to its next
  const int warp = threadIdx.x / 32, head_tile = blockIdx.x % HEAD_TILES, kv_head = head_tile * HEADS / GROUP;
  const float scale_log2 = scale * LOG2_E;
  Stage* ring = reinterpret_cast<Stage*>(memory) + warp * STAGES;

  for (int index = blockIdx.x / HEAD_TILES; index < item_count(plan); index += gridDim.x / HEAD_TILES) {
    const Item item = item_at(plan, index);
    const int* table = block_tables + int64_t(item.seq) * table_stride;
    const int first = item.start + SLAB * warp;
    const auto block_of = [&](int key) { return key < item.end ? table[unsigned(key) / BLOCK_SIZE] : 0; };
    const auto fetch = [&](Stage& stage, int key, int block) {
      if (key < item.end) {
        const int64_t at = kv_offset(block, kv_head, key);
        copy_slab(stage.k, k_blocks + at, item.end - key);
        copy_slab(stage.v, v_blocks + at, item.end - key);
      }
      commit_copies();  // even an empty group, so that the count of pending ones stays fixed
    };

    int blocks[STAGES];  // looked up together, so that their latencies overlap
#pragma unroll
    for (int s = 0; s < STAGES; ++s) blocks[s] = block_of(first + s * STRIDE);
    unsigned queries[SLICES][1][4];
    load_queries(queries, q + (int64_t(item.token) * NUM_HEADS + head_tile * HEADS) * HEAD_DIM);
#pragma unroll
    for (int s = 0; s < STAGES - 1; ++s) fetch(ring[s], first + s * STRIDE, blocks[s]);

    Softmax<1, HALVES> softmax;
    int next_block = blocks[STAGES - 1], reading = 0, filling = STAGES - 1;
    for (int key = first; key < item.end; key += STRIDE) {
      fetch(ring[filling], key + (STAGES - 1) * STRIDE, next_block);
      next_block = block_of(key + STAGES * STRIDE);
      wait_copies<STAGES - 1>();
      __syncwarp();

      float scores[1][2][4] = {};
#pragma unroll
      for (int j = 0; j < SLICES; ++j) add_scores<1, 1>(scores, queries[j], ring[reading].k, j);
      if (key + SLAB > item.kv_len || key < first_visible(item.kv_len - 1)) {
#pragma unroll
        for (int half = 0; half < HALVES; ++half) mask_row<1>(scores[0], half, key, item.kv_len - 1);
      }
      softmax.weigh<1>(scores, scale_log2);
      softmax.add_values<1>(scores, ring[reading].v);
      __syncwarp();  // every lane has read this stage, which is the next to be filled
      filling = reading;
      reading = reading + 1 == STAGES ? 0 : reading + 1;
    }

    softmax.finish();
    store_state(*reinterpret_cast<WarpState*>(ring), softmax, scale_log2);
    finish_item<WARPS>(item, head_tile, memory, STAGES * sizeof(Stage), {partials, log_sums, arrivals}, out);
  }
}
