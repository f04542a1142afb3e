// Split-KV decode on tensor cores. Its one idea: the query heads that share a KV head are the rows
// of one mma tile, so every key and value is read once, and the kernel runs at the speed of memory.
//
// A thread block serves one chunk of one sequence. Each warp takes one slab in WARPS through its own
// ring of STAGES asynchronous copies, so the main loop needs no barrier between warps.
#include "flash_bytes.cuh"
#include "kv_splits.cuh"

constexpr int WARPS = THREADS / 32;
constexpr int HALVES = HEADS > 8 ? 2 : 1;
static_assert(HEADS <= 16 && GROUP % HEADS == 0 && STAGES >= 2, "bad specialisation");

struct Stage {
  kv_t k[SLAB * HEAD_DIM], v[SLAB * HEAD_DIM];
#if KV_INT8
  float scales[2 * SLAB];  // the keys', then the values'
#endif
};
static_assert(sizeof(WarpState) <= STAGES * sizeof(Stage), "a warp leaves its state in its own ring");

// The queries as A operands, straight from global memory. Rows past the last head are zeros.
__device__ __forceinline__ void load_queries(unsigned (&fragments)[SLICES][1][4], const scalar_t* queries) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 2 * SLICES; ++i) {
    const int j = i / 2, half = i % 2, head = lane / 4 + 8 * half;
    uint2 pairs = make_uint2(0, 0);
    if (half < HALVES && head < HEADS) {
      const unsigned* slice = reinterpret_cast<const unsigned*>(queries + head * HEAD_DIM + 16 * j);
      if (EIGHT_BIT) {  // in the order of add_code_scores
        const uint2 four = reinterpret_cast<const uint2*>(slice)[lane % 4];
        pairs = make_uint2(__byte_perm(four.x, four.y, 0x5410), __byte_perm(four.x, four.y, 0x7632));
      } else {
        pairs = make_uint2(slice[lane % 4], slice[4 + lane % 4]);
      }
    }
    fragments[j][0][half] = pairs.x, fragments[j][0][2 + half] = pairs.y;
  }
}

// Multiplies each column of a slab's scores or weights by its token's scale. A scale past the end may be
// NaN, so zeros are left alone.
__device__ __forceinline__ void scale_columns(float (&tiles)[2][4], const float* scales, float factor) {
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
    const float2 pair = reinterpret_cast<const float2*>(scales)[4 * tile + threadIdx.x % 4];
#pragma unroll
    for (int i = 0; i < 2 * HALVES; ++i) {
      if (tiles[tile][i] != 0) tiles[tile][i] *= (i % 2 ? pair.y : pair.x) * factor;
    }
  }
}

// Adds the slab that starts at `key` to the softmax. It is a template so that unused branches are dropped.
template <class Slab>
__device__ __forceinline__ void attend_slab(
    Softmax<1, HALVES>& softmax, const unsigned (&queries)[SLICES][1][4], const Slab& slab, int key, int kv_len,
    float scale_log2) {
  float scores[1][2][4] = {};
  if constexpr (EIGHT_BIT) {
    add_code_scores(scores[0], queries, slab.k);
    if constexpr (KV_INT8) scale_columns(scores[0], slab.scales, 1);
  } else {
#pragma unroll
    for (int j = 0; j < SLICES; ++j) add_scores<1, 1>(scores, queries[j], slab.k, j);
  }
  if (key + SLAB > kv_len || key < first_visible(kv_len - 1)) {
#pragma unroll
    for (int half = 0; half < HALVES; ++half) mask_row(scores[0], 0, half, key, kv_len - 1);
  }
  softmax.weigh<1>(scores, scale_log2);
  if constexpr (EIGHT_BIT) {
    if constexpr (KV_INT8) scale_columns(scores[0], slab.scales + SLAB, Wide::DIVISOR);  // after the total, which has no scale
    unsigned weights[4];
    pack_weights<HALVES>(weights, scores[0][0], scores[0][1]);
    add_code_values(softmax, weights, slab.v);
  } else {
    softmax.add_values<1>(scores, slab.v);
  }
}

__device__ __forceinline__ void store_state(WarpState& state, Softmax<1, HALVES>& softmax, float scale_log2) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < HALVES; ++half) {
    const int head = lane / 4 + 8 * half;
    if (head >= HEADS) continue;
    if (lane % 4 == 0) {
      state.largest[head] = softmax.largest[0][half] * scale_log2;
      state.total[head] = softmax.total[0][half];
    }
    float2* row = reinterpret_cast<float2*>(state.result[head]);
#pragma unroll
    for (int i = 0; i < 2 * SLICES; ++i) {
      if (EIGHT_BIT) {  // four dims of a slice, as two pairs; odd heads start with the second, in other banks
        const int second = (i + head) % 2;
        const float *even = softmax.pair(0, i / 2 * 2, half), *odd = softmax.pair(0, i / 2 * 2 + 1, half);
        const float factor = KV_FP8 ? Wide::DIVISOR : 1;
        row[8 * (i / 2) + 2 * (lane % 4) + second] =
            make_float2((second ? even[1] : even[0]) * factor, (second ? odd[1] : odd[0]) * factor);
      } else {
        row[4 * i + lane % 4] = make_float2(softmax.pair(0, i, half)[0], softmax.pair(0, i, half)[1]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) flash_decode(
    const scalar_t* __restrict__ q,      // [token, head, dim]
    const kv_t* __restrict__ k_blocks,   // [block, kv_head, token, dim]
    const kv_t* __restrict__ v_blocks,   // the same
    const float* __restrict__ k_scales,  // [block, kv_head, token], in int8
    const float* __restrict__ v_scales,  // the same
    scalar_t* __restrict__ out,          // [token, head, dim]
    const int* __restrict__ block_tables, int table_stride, float scale,
    const int* __restrict__ plan, float* partials, float* log_sums, int* arrivals, float* log_totals) {
  extern __shared__ __align__(128) char memory[];
  constexpr int STRIDE = SLAB * WARPS;  // keys from one of a warp's slabs to its next
  const int warp = threadIdx.x / 32, head_tile = blockIdx.x % HEAD_TILES, kv_head = head_tile * HEADS / GROUP;
  const float scale_log2 = scale * (LOG2_E * Wide::DIVISOR);
  Stage* ring = reinterpret_cast<Stage*>(memory) + warp * STAGES;

  for (int index = blockIdx.x / HEAD_TILES; index < item_count(plan); index += gridDim.x / HEAD_TILES) {
    const Item item = item_at(plan, index);
    const int* table = block_tables + int64_t(item.seq) * table_stride;
    const int first = item.start + SLAB * warp;
    const KeyWalk walk(item.kv_len - 1);
    const auto block_of = [&](int step) { return step < item.end ? table[unsigned(walk.key(step)) / BLOCK_SIZE] : 0; };
    unsigned missing = 0;  // bit s: whether the slab that is s ahead of the one being read was dropped
    const auto fetch = [&](Stage& stage, int ahead, int step, int block) {
      missing |= unsigned(is_missing(block)) << ahead;
      if (step < item.end && !is_missing(block)) {
        const int64_t at = kv_offset(block, kv_head, walk.key(step));
        copy_slab(stage.k, k_blocks + at, item.end - step);
        copy_slab(stage.v, v_blocks + at, item.end - step);
#if KV_INT8
        const int lane = threadIdx.x % 32;
        const float* scales = (lane < 4 ? k_scales : v_scales) + kv_row(block, kv_head, walk.key(step));
        if (lane < 8) copy_async(stage.scales + 4 * lane, scales + 4 * (lane % 4));
#endif
      }
      commit_copies();  // even an empty group, so that the count of pending ones stays fixed
    };

    int blocks[STAGES];  // looked up together, so that their latencies overlap
#pragma unroll
    for (int s = 0; s < STAGES; ++s) blocks[s] = block_of(first + s * STRIDE);
    unsigned queries[SLICES][1][4];
    load_queries(queries, q + (int64_t(item.token) * NUM_HEADS + head_tile * HEADS) * HEAD_DIM);
#pragma unroll
    for (int s = 0; s < STAGES - 1; ++s) fetch(ring[s], s, first + s * STRIDE, blocks[s]);

    Softmax<1, HALVES> softmax;
    int next_block = blocks[STAGES - 1], reading = 0, filling = STAGES - 1;
    for (int step = first; step < item.end; step += STRIDE, missing >>= 1) {
      fetch(ring[filling], STAGES - 1, step + (STAGES - 1) * STRIDE, next_block);
      next_block = block_of(step + STAGES * STRIDE);
      wait_copies<STAGES - 1>();
      __syncwarp();
      if (!MISSING_BLOCKS || missing % 2 == 0) attend_slab(softmax, queries, ring[reading], walk.key(step), item.kv_len, scale_log2);
      __syncwarp();  // every lane has read this stage, which is the next to be filled
      filling = reading;
      reading = reading + 1 == STAGES ? 0 : reading + 1;
    }

    softmax.finish();
    store_state(*reinterpret_cast<WarpState*>(ring), softmax, scale_log2);
    const Partials workspace{partials, log_sums, arrivals, BLOCK_SCORES ? log_totals : nullptr};
    finish_item<WARPS>(item, head_tile, memory, STAGES * sizeof(Stage), workspace, out);
  }
}
