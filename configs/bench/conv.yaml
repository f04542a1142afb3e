# LFM2's gated causal convolution, with its state in the paged blocks.
kind: conv
baseline: naive
matrix:
  - {phase: decode, batch: 256, length: 512, channels: 2048, width: 3, gated: true, block_size: 64}
  - {phase: prefill, batch: 8, length: [256, 1536], channels: 2048, width: 3, gated: true, block_size: 64}
emulated:
  phase: [decode, prefill]
  batch: 4
  length: [32, 128]
  channels: 512
  width: 3
  gated: true
  block_size: 64
