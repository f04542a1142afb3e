// Head norms, rotary embedding and the cache write in one pass over the QKV product.
// A thread owns VECTOR dims of a head, and those that they rotate with.
// In a step with no prefill, `flash` does this work itself: see flash_rope.cuh.
#include "rope.cuh"

extern "C" __global__ void rope_and_cache(
    const scalar_t* __restrict__ qkv,         // [token, ALL_HEADS, dim]
    const float* __restrict__ rotations,      // [position, ROTARY_DIM]: cosines, then sines; or null
    const scalar_t* __restrict__ head_norms,  // [2, dim]: for queries, then keys; or null
    scalar_t* __restrict__ q,                 // [token, head, dim]
    const int* __restrict__ positions, const int* __restrict__ slots, float eps,
    scalar_t* __restrict__ k_blocks,  // [block, kv_head, token, dim]
    scalar_t* __restrict__ v_blocks) {
  wait_for_earlier_kernels();
  start_next_kernel();
  const int token = blockIdx.x, index = blockIdx.y * blockDim.x + threadIdx.x, head = index / PIECES;
  const bool is_query = head < NUM_HEADS, is_value = head >= NUM_HEADS + NUM_KV_HEADS;
  const int slot = slots[token];
  if (head >= ALL_HEADS || (!is_query && slot < 0)) return;

  scalar_t* target = q + (int64_t(token) * NUM_HEADS + head) * HEAD_DIM;
  if (!is_query) {
    target = (is_value ? v_blocks : k_blocks) + kv_offset(slot / BLOCK_SIZE, (head - NUM_HEADS) % NUM_KV_HEADS, slot);
  }
  rotated_piece(qkv, angles_at(rotations, positions[token]), head_norms, eps, token, head, index % PIECES).store(target);
}
