# One request at a time, on random weights: what fewer bytes do for a single stream of tokens.
kind: engine
variants: [cupyengine, {name: cupyengine, quantization: int4}, {name: cupyengine, quantization: int8}]
baseline: cupyengine
matrix:
  model: [../shapes/llama-3.2-1b, ../shapes/llama-3.1-8b]
  load_format: dummy
  requests: 1
  prompt: 32
  output: 128
emulated:
  model: tiny-llama
  load_format: dummy
  requests: 1
  prompt: 32
  output: 32
