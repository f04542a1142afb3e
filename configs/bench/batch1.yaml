# One request at a time, on random weights: how fast a single stream of tokens comes, greedy and sampled.
kind: engine
matrix:
  - model: [../shapes/llama-3.2-1b, ../shapes/qwen3-0.6b, ../shapes/lfm2-1.2b, ../shapes/llama-3.1-8b]
    load_format: dummy
    requests: 1
    prompt: 32
    output: 128
  - {model: ../shapes/llama-3.2-1b, load_format: dummy, requests: 1, prompt: 32, output: 128, temperature: 1, top_p: 0.9}
emulated:
  - {model: tiny-llama, load_format: dummy, requests: 1, prompt: 32, output: 32}
  - {model: tiny-llama, load_format: dummy, requests: 1, prompt: 32, output: 32, temperature: 1, top_p: 0.9}
