# A real model on the CPU device, beside transformers in float32 (install torch and transformers first):
#   pytest benchmarks --bench-config benchmarks/smollm2_cpu.yaml --bench-device cpu
kind: engine
variants: [{name: cupyengine, attention: flash}, transformers]
baseline: transformers
matrix:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  dtype: bfloat16
  requests: 1
  prompt: 32
  output: 32
