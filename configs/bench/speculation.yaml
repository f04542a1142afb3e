# What verifying costs. `always_wrong` makes each step verify 4 drafts and keep none, so its time over the
# baseline's is that of a verifying step over a plain one.
kind: engine
plugins: [always_wrong.py]
variants:
  - cupyengine
  - {name: cupyengine, speculative_config: {method: always_wrong, num_speculative_tokens: 4}}
baseline: cupyengine
matrix:
  model: [../shapes/llama-3.1-8b, ../shapes/llama-3.2-1b]
  load_format: dummy
  requests: 1
  prompt: 512
  output: 128
emulated:
  model: tiny-llama
  load_format: dummy
  requests: 1
  prompt: 32
  output: 32
