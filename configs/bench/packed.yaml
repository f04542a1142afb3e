# Matrix products on packed weights, by format. The least bytes count the codes, the scales and the zeros.
kind: linear
baseline: library
matrix:
  # Llama-3.1-8B: gate and up, whose weight is 235 MB in 16 bits and 64 MB in int4, and down.
  - {weights: [dense, int8, fp8, int4], batch: 1, n: 28672, k: 4096, norm: true, swiglu: true}
  - {weights: int4, group: 128, batch: [1, 16, 128], n: 4096, k: 14336, residual: true}
emulated:
  weights: [int8, fp8, int4]
  batch: 1
  n: 576
  k: 576
  norm: true
