"""The CUDA device, and NVRTC with or without a card."""
