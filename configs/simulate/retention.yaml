# What 2 GiB of cache serve, by format and by retention: python -m cupyengine simulate simulate/retention
model: ../shapes/llama-3.2-1b
kv_cache_memory_bytes: 2147483648
allocator: paged
max_model_len: 8192

workload:
  requests: 300
  prompt_len: {uniform: [500, 4000]}
  output_len: {uniform: [100, 1000]}

matrix:
  kv_cache_dtype: [auto, int8]
  retention: [all, {name: sinks, window: 512}]
