# Small enough to watch block by block: python -m cupyengine simulate simulate/blocks --report blocks.html
block_size: 4
num_blocks: 48
max_model_len: 64
max_num_seqs: 8

sampling: {n: 2}
workload:
  requests: 12
  system_len: 8
  prompt_len: {uniform: [3, 14]}
  output_len: {uniform: [4, 24]}
  rate: 25

matrix:
  allocator: [radix, paged, {name: contiguous, reserve: oracle}]
