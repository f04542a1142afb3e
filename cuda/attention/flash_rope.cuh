// RoPE and the cache write as flash decode's prologue, which saves a launch in every layer.
//
// A thread block rotates its own queries, and the step's new keys if its item reaches them. It takes those keys
// and their values from shared memory, never from the cache, so no thread block waits for another. The arithmetic
// is that of the separate launch, and so are the results, bit for bit.
#pragma once

#include "flash_bytes.cuh"
#include "kv_splits.cuh"
#include "kv_write.cuh"
#include "rope.cuh"

// A head has enough lanes that those which store together stay in one row, and so in different banks.
constexpr int HEAD_LANES = PIECES > 16 ? 32 : PIECES > 8 || EIGHT_BIT ? 16 : 8;
constexpr int QUERY_PITCH = EIGHT_BIT ? HEAD_DIM | 16 : HEAD_DIM + 8;  // likewise for load_queries
static_assert(PIECES <= HEAD_LANES, "a head must fit in a warp");

struct Rotated {
  scalar_t q[ITEM_ROWS][QUERY_PITCH];
  kv_t kv[DECODE_QUERIES][2][HEAD_DIM];  // of the sequence's new tokens: the key, then the value
  float scales[DECODE_QUERIES][2];       // in int8
};

struct RopeInputs {
  const scalar_t* qkv;
  const float* rotations;
  const scalar_t* head_norms;
  const int* slots;
  float eps;
};

struct CachePlanes {
  kv_t *k_blocks, *v_blocks;
  float *k_scales, *v_scales;
};

using StoredDims = Pack<kv_t, VECTOR>;

__device__ __forceinline__ void encode(scalar_t& stored, float x, float scale) { stored = from_float<scalar_t>(x); }
__device__ __forceinline__ void encode(uint8_t& stored, float x, float scale) { stored = to_e4m3(x); }
__device__ __forceinline__ void encode(int8_t& stored, float x, float scale) { stored = to_int8(x, scale); }

// The whole thread block calls this. The sequence's first `cached` keys are those of earlier steps.
__device__ __forceinline__ void rope_and_cache(
    Rotated& rotated, const Item& item, int head_tile, int cached, RopeInputs in, CachePlanes cache) {
  const int kv_head = head_tile * HEADS / GROUP, index = threadIdx.x % HEAD_LANES;
  const int first_position = item.kv_len - queries_of(item), query_rows = HEADS * queries_of(item);
  const int rows = query_rows + (item.end > cached ? 2 * (item.kv_len - cached) : 0);
#pragma unroll 1
  for (int first_row = 0; first_row < rows; first_row += THREADS / HEAD_LANES) {
    const int row = first_row + threadIdx.x / HEAD_LANES, fresh = (row - query_rows) / 2, is_value = (row - query_rows) & 1;
    const bool busy = row < rows && index < PIECES, is_query = row < query_rows;
    const int position = is_query ? first_position + row / HEADS : cached + fresh, token = item.token + position - first_position;
    // Several thread blocks may need a new key. The one whose item has both the key and its query stores it.
    const bool stores = !is_query && position >= max(first_position, item.start) && position < item.end && head_tile * HEADS % GROUP == 0;
    const int slot = busy && stores ? in.slots[token] : -1;

    Piece piece = {};
    if (busy) {
      const int head = is_query ? head_tile * HEADS + row % HEADS : NUM_HEADS + is_value * NUM_KV_HEADS + kv_head;
      piece = rotated_piece(in.qkv, angles_at(in.rotations, max(position, 0)), in.head_norms, in.eps, token, head, index);
    }
    float scale = 0;
    if (KV_INT8) {
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) scale = fmaxf(scale, fmaxf(magnitude(piece.low[i]), magnitude(piece.high[i])));
      scale = int8_scale(warp_reduce<HEAD_LANES>(scale, Max()));
    }
    if (busy && is_query) piece.store(rotated.q[row]);
    if (!busy || is_query) continue;

    StoredDims low, high;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) encode(low.at[i], piece.low[i], scale), encode(high.at[i], piece.high[i], scale);
    const auto store = [&](kv_t* dims, float* scales, int64_t at) {
      *reinterpret_cast<StoredDims*>(dims + at * HEAD_DIM + piece.low_dim) = low;
      *reinterpret_cast<StoredDims*>(dims + at * HEAD_DIM + piece.high_dim) = high;
      if (KV_INT8 && index == 0) scales[at] = scale;
    };
    store(rotated.kv[fresh][is_value], &rotated.scales[fresh][is_value], 0);
    if (slot >= 0) {
      store(is_value ? cache.v_blocks : cache.k_blocks, is_value ? cache.v_scales : cache.k_scales, kv_row(slot / BLOCK_SIZE, kv_head, slot));
    }
  }
  __syncthreads();
}

// One warp puts the new keys and values into the slab that starts at `key`, whose copies have arrived.
template <class Slab>
__device__ __forceinline__ void add_new_rows(Slab& slab, const Rotated& rotated, int key, int cached, int kv_len) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int row = max(cached - key, 0); row < min(kv_len - key, SLAB) && lane < Codes::UNITS; ++row) {
    const int fresh = key + row - cached;
    *reinterpret_cast<uint4*>(slab.k + Codes::place(row, lane)) = reinterpret_cast<const uint4*>(rotated.kv[fresh][0])[lane];
    *reinterpret_cast<uint4*>(slab.v + Codes::place(row, lane)) = reinterpret_cast<const uint4*>(rotated.kv[fresh][1])[lane];
    if constexpr (KV_INT8) {
      if (lane < 2) slab.scales[SLAB * lane + row] = rotated.scales[fresh][lane];
    }
  }
  __syncwarp();
}
