// Head norms and rotary embedding over the QKV product, for the kernels that then write the cache.
#pragma once

#include "dependent_launch.cuh"
#include "paged.cuh"

constexpr int ALL_HEADS = NUM_HEADS + 2 * NUM_KV_HEADS;  // a token's queries, keys and values, in that order
constexpr int PIECES = HEAD_DIM / (2 * VECTOR);          // of a head

// VECTOR dims of a head, and the VECTOR that they rotate with. Only the first ROTARY_DIM dims rotate.
struct Piece {
  int low_dim, high_dim;
  float low[VECTOR], high[VECTOR];

  template <class T>
  __device__ __forceinline__ void store(T* head) const {
    store_floats(head + low_dim, low);
    store_floats(head + high_dim, high);
  }
};

// Each of a head's few threads sums the whole head: the reads hit L1, and any head size works.
__device__ __forceinline__ float inverse_rms(const scalar_t* head, float eps) {
  float squares = 0, values[VECTOR];
  for (int d = 0; d < HEAD_DIM; d += VECTOR) {
    load_floats(values, head + d);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) squares += values[i] * values[i];
  }
  return rsqrtf(squares / HEAD_DIM + eps);
}

// A position's cosines and sines; null for a layer that does not rotate.
__device__ __forceinline__ const float* angles_at(const float* rotations, int position) {
  return rotations ? rotations + int64_t(position) * ROTARY_DIM : nullptr;
}

// Piece `index` of one of a token's ALL_HEADS, normalised and rotated unless it is a value.
__device__ __forceinline__ Piece rotated_piece(const scalar_t* qkv, const float* angles, const scalar_t* head_norms,
                                               float eps, int token, int head, int index) {
  constexpr int HALF = ROTARY_DIM / 2;
  const bool is_value = head >= NUM_HEADS + NUM_KV_HEADS;
  const bool rotates = ROTARY_DIM == HEAD_DIM || index * VECTOR < HALF;
  const scalar_t* source = qkv + (int64_t(token) * ALL_HEADS + head) * HEAD_DIM;
  Piece piece;
  piece.low_dim = index * VECTOR + (rotates ? 0 : HALF);
  piece.high_dim = index * VECTOR + (rotates ? HALF : HEAD_DIM / 2);
  load_floats(piece.low, source + piece.low_dim);
  load_floats(piece.high, source + piece.high_dim);
  if (head_norms && !is_value) {
    const scalar_t* weight = head_norms + (head < NUM_HEADS ? 0 : HEAD_DIM);
    const float scale = inverse_rms(source, eps);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      piece.low[i] *= scale * to_float(weight[piece.low_dim + i]);
      piece.high[i] *= scale * to_float(weight[piece.high_dim + i]);
    }
  }
  if (angles && rotates && !is_value) {
    constexpr int STEP = VECTOR < 4 ? VECTOR : 4;  // floats in one access
    angles += piece.low_dim;
#pragma unroll
    for (int first = 0; first < VECTOR; first += STEP) {
      float cosines[STEP], sines[STEP];
      load_floats(cosines, angles + first);
      load_floats(sines, angles + HALF + first);
#pragma unroll
      for (int i = 0; i < STEP; ++i) {
        const float a = piece.low[first + i], b = piece.high[first + i];
        // __fmul_rn is never contracted into an FMA, so every kernel that calls this rounds alike.
        piece.low[first + i] = __fmul_rn(a, cosines[i]) - __fmul_rn(b, sines[i]);
        piece.high[first + i] = __fmul_rn(b, cosines[i]) + __fmul_rn(a, sines[i]);
      }
    }
  }
  return piece;
}

#ifdef WARPS  // in the kernel of a kv_format, which has a warp per token and head

// A key or a value, ready to be encoded.
struct KvRow {
  const float* x;  // its HEAD_DIM values, in shared memory; or null, if the warp has nothing to encode
  bool is_value;
  int64_t index;  // of its row in a plane: see kv_row
};

// Does all that comes before the encoding, and stores the queries. A warp's lanes all get the same result.
__device__ __forceinline__ KvRow rope_row(
    const scalar_t* qkv,         // [token, ALL_HEADS, dim]
    const float* rotations,      // [position, ROTARY_DIM]: cosines, then sines; or null
    const scalar_t* head_norms,  // [2, dim]: for queries, then keys; or null
    scalar_t* q,                 // [token, head, dim]
    const int* positions, const int* slots, float eps) {
  __shared__ __align__(16) float rows[WARPS][HEAD_DIM];
  wait_for_earlier_kernels();
  start_next_kernel();
  const int token = blockIdx.x, warp = threadIdx.x / 32, head = blockIdx.y * WARPS + warp;
  const int slot = slots[token];
  const bool is_query = head < NUM_HEADS;
  if (head >= ALL_HEADS || (!is_query && slot < 0)) return {nullptr, false, 0};

  for (int index = threadIdx.x % 32; index < PIECES; index += 32) {
    const Piece piece = rotated_piece(qkv, angles_at(rotations, positions[token]), head_norms, eps, token, head, index);
    if (is_query) piece.store(q + (int64_t(token) * NUM_HEADS + head) * HEAD_DIM);
    else piece.store(rows[warp]);
  }
  if (is_query) return {nullptr, false, 0};
  __syncwarp();  // the whole row is there
  const int kv_head = (head - NUM_HEADS) % NUM_KV_HEADS;
  return {rows[warp], head >= NUM_HEADS + NUM_KV_HEADS, kv_row(slot / BLOCK_SIZE, kv_head, slot)};
}

#endif
