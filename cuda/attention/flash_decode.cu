// Split-KV decode on tensor cores. Its one idea: the query heads that share a KV head are the rows
// of one mma tile, so every key and value is read once, and the kernel runs at the speed of memory.
// The drafts of speculative decoding are more rows of the same tile.
//
// A thread block walks one range of keys, which may have items of several sequences. Each warp takes one slab
// in WARPS through its own ring of STAGES asynchronous copies, so the main loop needs no barrier between warps.
// Only where drafts need more rows than a tile has do warps form teams: each has one tile, and reads all the team's rings.
#include "dependent_launch.cuh"
#include "flash_bytes.cuh"
#include "flash_rope.cuh"
#include "kv_splits.cuh"

constexpr int WARPS = THREADS / 32;
constexpr int TILE_ROWS = FOLDED_QUERIES ? 8 : 16;
constexpr int HALVES = TILE_ROWS > 8 && ITEM_ROWS > 8 ? 2 : 1;
static_assert(ITEM_ROWS <= TEAM * TILE_ROWS && WARPS % TEAM == 0 && GROUP % HEADS == 0 && STAGES >= 2, "bad specialisation");

struct Stage {
  kv_t k[SLAB * HEAD_DIM], v[SLAB * HEAD_DIM];
#if KV_INT8
  float scales[2 * SLAB];  // the keys', then the values'
#endif
};
constexpr int TEAM_BYTES = TEAM * STAGES * sizeof(Stage);
static_assert(sizeof(WarpState) <= TEAM_BYTES, "a team leaves its state in its own rings");

__device__ __forceinline__ int place_in_team() { return threadIdx.x / 32 % TEAM; }

// The item's row that this lane has, in one half of its warp's tile.
__device__ __forceinline__ int own_row(int half) { return TILE_ROWS * place_in_team() + threadIdx.x % 32 / 4 + 8 * half; }

// The queries as A operands, from wherever `row_at` says. Past the item's rows they are zeros.
template <class RowAt>
__device__ __forceinline__ void load_queries(unsigned (&fragments)[SLICES][1][4], const Item& item, RowAt row_at) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 2 * SLICES; ++i) {
    const int j = i % SLICES, half = i / SLICES, row = own_row(half);
    uint2 pairs = make_uint2(0, 0);
    if (half < HALVES && row < HEADS * queries_of(item)) {
      const unsigned* slice = reinterpret_cast<const unsigned*>(row_at(row) + 16 * j);
      if (EIGHT_BIT) {  // in the order of add_code_scores
        const uint2 four = reinterpret_cast<const uint2*>(slice)[lane % 4];
        pairs = make_uint2(__byte_perm(four.x, four.y, 0x5410), __byte_perm(four.x, four.y, 0x7632));
      } else {
        pairs = make_uint2(slice[lane % 4], slice[4 + lane % 4]);
      }
    }
    if (!FOLDED_QUERIES) fragments[j][0][half] = pairs.x, fragments[j][0][2 + half] = pairs.y;
    else if (half == 0) fragments[j - j % 2][0][j % 2] = pairs.x, fragments[j - j % 2][0][2 + j % 2] = pairs.y;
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
    Softmax<1, HALVES>& softmax, const unsigned (&queries)[SLICES][1][4], const Slab& slab, int key, const Item& item,
    float scale_log2, NanWatch& watch) {
  float scores[1][2][4] = {}, odd_scores[1][2][4] = {};
  if constexpr (EIGHT_BIT) {
    add_code_scores(scores[0], odd_scores[0], queries, slab.k, watch);
  } else {
#pragma unroll
    for (int j = 0; j < SLICES; ++j) {
      if (FOLDED_QUERIES && j % 2) add_scores<1, 1>(odd_scores, queries[j - j % 2], slab.k, j);
      else add_scores<1, 1>(scores, queries[j], slab.k, j);
    }
  }
  if (FOLDED_QUERIES) {
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[0][i / 2][i % 2] += odd_scores[0][i / 2][2 + i % 2];
  }
  if constexpr (KV_INT8) scale_columns(scores[0], slab.scales, 1);
  const int first_position = item.kv_len - queries_of(item);
  if (key + SLAB - 1 > first_position || key < first_visible(item.kv_len - 1)) {
#pragma unroll
    for (int half = 0; half < HALVES; ++half) {
      const int query = min(own_row(half) / HEADS, queries_of(item) - 1);
      mask_row(scores[0], 0, half, key, first_position + (ITEM_QUERIES > 1 ? query : 0));
    }
  }
  softmax.weigh<1>(scores, scale_log2);
  if constexpr (EIGHT_BIT) {
    if constexpr (KV_INT8) scale_columns(scores[0], slab.scales + SLAB, Wide::DIVISOR);  // after the total, which has no scale
    unsigned weights[4];
    pack_weights<HALVES>(weights, scores[0][0], scores[0][1]);
    add_code_values(softmax, weights, slab.v, watch);
  } else {
    softmax.add_values<1>(scores, slab.v);
  }
}

__device__ __forceinline__ void store_state(WarpState& state, Softmax<1, HALVES>& softmax, float scale_log2) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < HALVES; ++half) {
    const int row = own_row(half);
    if (row >= ITEM_ROWS) continue;
    if (lane % 4 == 0) {
      state.largest[row] = softmax.largest[0][half] * scale_log2;
      state.total[row] = softmax.total[0][half];
    }
    float2* pairs = reinterpret_cast<float2*>(state.result[row]);
#pragma unroll
    for (int i = 0; i < 2 * SLICES; ++i) {
      if (EIGHT_BIT) {  // four dims of a slice, as two pairs; odd rows start with the second, in other banks
        const int second = (i + row) % 2;
        const float *even = softmax.pair(0, i / 2 * 2, half), *odd = softmax.pair(0, i / 2 * 2 + 1, half);
        const float factor = KV_FP8 ? Wide::DIVISOR : 1;
        pairs[8 * (i / 2) + 2 * (lane % 4) + second] =
            make_float2((second ? even[1] : even[0]) * factor, (second ? odd[1] : odd[0]) * factor);
      } else {
        pairs[4 * i + lane % 4] = make_float2(softmax.pair(0, i, half)[0], softmax.pair(0, i, half)[1]);
      }
    }
  }
}

// It takes either `q`, or `qkv` and what follows it. With those it also does the work of `rope_and_cache`.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) flash_decode(
    const scalar_t* __restrict__ q,  // [token, head, dim]
    kv_t* k_blocks,                  // [block, kv_head, token, dim]
    kv_t* v_blocks,                  // the same
    float* k_scales,                 // [block, kv_head, token], in int8
    float* v_scales,                 // the same
    scalar_t* __restrict__ out,      // [token, head, dim]
    const int* __restrict__ block_tables, int table_stride, float scale,
    const int* __restrict__ plan, float* partials, float* log_sums, int* arrivals, float* log_totals,
    const scalar_t* __restrict__ qkv, const float* __restrict__ rotations, const scalar_t* __restrict__ head_norms,
    const int* __restrict__ slots, const int* __restrict__ query_starts, float eps) {
  extern __shared__ __align__(128) char memory[];
  constexpr int STRIDE = SLAB * WARPS;  // keys from one of a warp's slabs to its next
  const int warp = threadIdx.x / 32, head_tile = blockIdx.x % HEAD_TILES, kv_head = head_tile * HEADS / GROUP;
  const float scale_log2 = scale * (LOG2_E * Wide::DIVISOR);
  Stage* ring = reinterpret_cast<Stage*>(memory) + warp * STAGES;
  Rotated& rotated = *reinterpret_cast<Rotated*>(memory + WARPS * STAGES * sizeof(Stage));  // only with `qkv`
  wait_for_earlier_kernels();
  start_next_kernel();

  Item item;
  for (ItemWalk items; items.next(plan, item);) {
    const int* table = block_tables + int64_t(item.seq) * table_stride;
    const int first = item.start + SLAB * warp;
    const KeyWalk walk(item.kv_len - queries_of(item));
    int cached = item.kv_len;  // the keys that come from the cache
    if (qkv) {
      const int earlier_queries = DECODE_QUERIES > ITEM_QUERIES ? item.token - query_starts[item.seq] : 0;
      cached = max(cached - queries_of(item) - earlier_queries, 0);
    }
    const auto has_new_rows = [&](int key) { return qkv && key + SLAB > cached; };
    const auto block_of = [&](int step) { return step < item.end ? table[unsigned(walk.key(step)) / BLOCK_SIZE] : 0; };
    unsigned missing = 0;  // bit s: whether the slab that is s ahead of the one being read was dropped
    const auto fetch = [&](Stage& stage, int ahead, int step, int block) {
      missing |= unsigned(is_missing(block)) << ahead;
      if (step < item.end && !is_missing(block)) {
        const int key = walk.key(step);
        const int64_t at = kv_row(block, kv_head, key);
        copy_slab(stage.k, k_blocks + at * HEAD_DIM, cached - key);
        copy_slab(stage.v, v_blocks + at * HEAD_DIM, cached - key);
#if KV_INT8
        const int lane = threadIdx.x % 32;
        if (has_new_rows(key)) {  // one by one, since another thread block may be storing those of the new rows
          stage.scales[lane] = key + lane % SLAB < cached ? (lane < SLAB ? k_scales : v_scales)[at + lane % SLAB] : 0.0f;
        } else if (lane < 8) {
          copy_async(stage.scales + 4 * lane, (lane < 4 ? k_scales : v_scales) + at + 4 * (lane % 4));
        }
#endif
      }
      commit_copies();  // even an empty group, so that the count of pending ones stays fixed
    };

    int blocks[STAGES];  // looked up together, so that their latencies overlap
#pragma unroll
    for (int s = 0; s < STAGES; ++s) blocks[s] = block_of(first + s * STRIDE);
#pragma unroll
    for (int s = 0; s < STAGES - 1; ++s) fetch(ring[s], s, first + s * STRIDE, blocks[s]);

    unsigned queries[SLICES][1][4];  // made ready while the first slabs are on their way
    if (qkv) {
      rope_and_cache(rotated, item, head_tile, cached, {qkv, rotations, head_norms, slots, eps}, {k_blocks, v_blocks, k_scales, v_scales});
      load_queries(queries, item, [&](int row) { return rotated.q[row]; });
    } else {
      load_queries(queries, item, [&](int row) { return q + (int64_t(item.token) * NUM_HEADS + head_of_row(head_tile, row)) * HEAD_DIM; });
    }

    Softmax<1, HALVES> softmax;
    NanWatch watch;
    int next_block = blocks[STAGES - 1], reading = 0, filling = STAGES - 1;
    const int end = item.end + (TEAM > 1 ? SLAB * warp : 0);  // with barriers, every warp takes the first one's turns
    for (int step = first; step < end; step += STRIDE, missing >>= 1) {
      fetch(ring[filling], STAGES - 1, step + (STAGES - 1) * STRIDE, next_block);
      next_block = block_of(step + STAGES * STRIDE);
      wait_copies<STAGES - 1>();
      __syncwarp();
      if (step < item.end && has_new_rows(walk.key(step))) add_new_rows(ring[reading], rotated, walk.key(step), cached, item.kv_len);
      if constexpr (TEAM == 1) {
        if (!MISSING_BLOCKS || missing % 2 == 0) attend_slab(softmax, queries, ring[reading], walk.key(step), item, scale_log2, watch);
        __syncwarp();  // every lane has read this stage, which is the next to be filled
      } else {
        __syncthreads();
        const int place = place_in_team(), slabs = TILE_ROWS * place < HEADS * queries_of(item) ? TEAM : 0;
#pragma unroll 1
        for (int other = -place; other < slabs - place; ++other) {
          const int its_step = step + SLAB * other;
          if (its_step >= item.end || (MISSING_BLOCKS && is_missing(block_of(its_step)))) continue;
          attend_slab(softmax, queries, ring[other * STAGES + reading], walk.key(its_step), item, scale_log2, watch);
        }
        __syncthreads();
      }
      filling = reading;
      reading = reading + 1 == STAGES ? 0 : reading + 1;
    }

    if (KV_FP8 && __any_sync(FULL_WARP, watch.saw_one())) softmax.total[0][0] = softmax.total[0][1] = NAN;
    softmax.finish();
    store_state(*reinterpret_cast<WarpState*>(ring - place_in_team() * STAGES), softmax, scale_log2);
    const Partials workspace{partials, log_sums, arrivals, BLOCK_SCORES ? log_totals : nullptr};
    finish_item<WARPS / TEAM>(item, head_tile, memory, TEAM_BYTES, workspace, out);
  }
}
