# Many requests at once, on random weights. The first workload is that of nano-vllm's benchmark.
kind: engine
matrix:
  - model: [../shapes/llama-3.2-1b, ../shapes/qwen3-0.6b, ../shapes/lfm2-1.2b, ../shapes/llama-3.1-8b]
    load_format: dummy
    requests: 256
    prompt: 100-1024
    output: 100-1024
  - {model: ../shapes/llama-3.2-1b, load_format: dummy, requests: 256, prompt: 16-128, output: 32, shared: 1024, prefixes: 8}
  - {model: ../shapes/qwen3-0.6b, load_format: dummy, requests: 256, prompt: 100-1024, output: 100-1024, temperature: 1, top_p: 0.9}
emulated:
  model: tiny-llama
  load_format: dummy
  requests: 16
  prompt: 8-32
  output: 4-16
  shared: [0, 64]
