# Figures 2 and 13 of the PagedAttention paper (arXiv 2309.06180): python -m cupyengine simulate simulate/paper
# The pool is the size of the paper's. The lengths are exponential, with the means of ShareGPT.
block_size: 16
num_blocks: 981
max_model_len: 2048

workload:
  requests: 2000
  prompt_len: {exponential: 161}
  output_len: {exponential: 338}

matrix:
  allocator:
    - {name: contiguous, reserve: max}
    - {name: contiguous, reserve: pow2}
    - {name: contiguous, reserve: oracle}
    - paged
