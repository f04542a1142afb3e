"""Puts a scheduled step on the device, eagerly or as a CUDA graph."""
