# The matrix products of a decode step, with what is fused around them.
kind: linear
baseline: library
matrix:
  # Llama-3.2-1B: QKV, gate and up, and down.
  - {batch: [1, 128], n: 3072, k: 2048, norm: true}
  - {batch: [1, 16, 128], n: 16384, k: 2048, norm: true, swiglu: true}
  - {batch: [1, 128], n: 2048, k: 8192, residual: true}
  # Llama-3.1-8B's down projection, whose weight is 117 MB.
  - {batch: 1, n: 4096, k: 14336, residual: true}
emulated:
  batch: [1, 8, 64]
  n: 576
  k: 576
  norm: true
