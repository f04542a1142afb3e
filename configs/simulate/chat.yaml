# What sharing saves on chat with a system prompt: python -m cupyengine simulate simulate/chat
num_blocks: 4096
max_model_len: 4096
max_num_seqs: 16

workload:
  requests: 1000
  system_len: 256
  prompt_len: {exponential: 160}
  output_len: {exponential: 40}
  turns: 6
  users: 128

matrix:
  allocator: [paged, {name: radix, eviction: lru}, {name: radix, eviction: reuse}]
  scheduling: [fcfs, longest_prefix]
