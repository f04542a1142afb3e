# From the start of a new process to its first token, with the kernels cached and random weights.
kind: startup
matrix: {model: ../shapes/llama-3.2-1b, load_format: dummy}
emulated: {model: tiny-llama, load_format: dummy}
