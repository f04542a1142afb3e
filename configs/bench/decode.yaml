# Paged attention with one query a sequence, or a few, which is bound by memory.
kind: attention
baseline: naive
matrix:
  # Llama-3.1-8B's heads. The longest reads 268 MB.
  - {batch: 16, length: [256, 1024, 4096], heads: 32, kv_heads: 8, head_size: 128}
  # An 8-bit cache beside a 16-bit one. The smallest reads 268 MB.
  - {batch: 32, length: 4096, heads: 32, kv_heads: 8, head_size: 128, kv_cache_dtype: [auto, fp8, int8]}
  # A token and its drafts. Four queries fill a tile of `flash`, and five need a team of two warps.
  - {batch: 16, length: 1024, heads: 32, kv_heads: 8, head_size: 128, queries: [4, 5]}
  # Llama-3.2-1B's heads: alone, in a full batch, and with a few long sequences among short ones.
  - {batch: 1, length: [512, 8192], heads: 32, kv_heads: 8, head_size: 64}
  - {batch: 256, length: 512, heads: 32, kv_heads: 8, head_size: 64}
  - {batch: 64, length: 8192, skewed: true, heads: 32, kv_heads: 8, head_size: 64}
emulated:
  batch: [1, 4]
  length: [128, 512, 2048]
  heads: 6
  kv_heads: 2
  head_size: 64
