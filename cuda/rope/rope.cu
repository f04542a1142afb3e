// Head norms, rotary embedding and the cache write in one pass over the QKV product.
// A thread owns VECTOR dims of a head's first half, and their partners in the second.
#include "paged.cuh"

constexpr int HALF = HEAD_DIM / 2;
constexpr int THREADS_PER_HEAD = HALF / VECTOR;
constexpr int ALL_HEADS = NUM_HEADS + 2 * NUM_KV_HEADS;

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

extern "C" __global__ void rope_and_cache(
    const scalar_t* __restrict__ qkv,         // [token, ALL_HEADS, dim]
    const float* __restrict__ rotations,      // [position, dim]: cosines, then sines; or null
    const scalar_t* __restrict__ head_norms,  // [2, dim]: for queries, then keys; or null
    scalar_t* __restrict__ q,                 // [token, head, dim]
    scalar_t* __restrict__ k_blocks,          // [block, kv_head, token, dim]
    scalar_t* __restrict__ v_blocks,          // the same
    const int* __restrict__ positions, const int* __restrict__ slots, float eps) {
  const int token = blockIdx.x, index = blockIdx.y * blockDim.x + threadIdx.x;
  const int head = index / THREADS_PER_HEAD, dim = index % THREADS_PER_HEAD * VECTOR;
  const bool is_query = head < NUM_HEADS, is_value = head >= NUM_HEADS + NUM_KV_HEADS;
  const int slot = slots[token];
  if (head >= ALL_HEADS || (!is_query && slot < 0)) return;

  const scalar_t* source = qkv + (int64_t(token) * ALL_HEADS + head) * HEAD_DIM;
  float low[VECTOR], high[VECTOR];
  load_floats(low, source + dim);
  load_floats(high, source + HALF + dim);
  if (head_norms && !is_value) {
    const scalar_t* weight = head_norms + (is_query ? 0 : HEAD_DIM) + dim;
    const float scale = inverse_rms(source, eps);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      low[i] *= scale * to_float(weight[i]);
      high[i] *= scale * to_float(weight[HALF + i]);
    }
  }
  if (rotations && !is_value) {
    constexpr int STEP = VECTOR < 4 ? VECTOR : 4;  // floats in one access
    const float* angles = rotations + int64_t(positions[token]) * HEAD_DIM + dim;
#pragma unroll
    for (int first = 0; first < VECTOR; first += STEP) {
      float cosines[STEP], sines[STEP];
      load_floats(cosines, angles + first);
      load_floats(sines, angles + HALF + first);
#pragma unroll
      for (int i = 0; i < STEP; ++i) {
        const float a = low[first + i], b = high[first + i];
        low[first + i] = a * cosines[i] - b * sines[i];
        high[first + i] = b * cosines[i] + a * sines[i];
      }
    }
  }

  scalar_t* target = q + (int64_t(token) * NUM_HEADS + head) * HEAD_DIM;
  if (!is_query) {
    target = (is_value ? v_blocks : k_blocks) + kv_offset(slot / BLOCK_SIZE, (head - NUM_HEADS) % NUM_KV_HEADS, slot);
  }
  store_floats(target + dim, low);
  store_floats(target + HALF + dim, high);
}
