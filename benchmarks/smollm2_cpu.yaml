# A real model on the CPU device, beside llama.cpp with the same weights and cores. Build that for this processor first:
#   CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python gguf
#   cupyengine bench benchmarks/smollm2_cpu.yaml --device cpu
kind: engine
variants: [{name: cupyengine, attention: flash}, llama_cpp]
baseline: llama_cpp
matrix:
  - {model: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: bfloat16, requests: 1, prompt: 32, output: 32}
  - {model: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: bfloat16, requests: 1, prompt: 512, output: 1}
