# Paged attention over whole prompts, which is bound by the tensor cores.
kind: attention
baseline: naive
matrix:
  - {phase: prefill, batch: 1, length: [512, 1024, 2048], heads: 32, kv_heads: 8, head_size: 128}
  - {phase: prefill, batch: 4, length: 1024, heads: 32, kv_heads: 8, head_size: 64}
emulated:
  phase: prefill
  batch: 1
  length: [32, 64, 128]
  heads: 6
  kv_heads: 2
  head_size: 64
