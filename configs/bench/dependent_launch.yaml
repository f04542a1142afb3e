# The engine without and with programmatic dependent launch. It matters most where kernels are short.
kind: engine
variants: [cupyengine, {name: cupyengine, dependent_launch: true}]
matrix: {model: ../shapes/llama-3.2-1b, load_format: dummy, requests: [1, 32], prompt: 32, output: 256}
emulated: {model: tiny-llama, load_format: dummy, requests: 1, prompt: 32, output: 8}
