"""Reads CUDA source: its includes, its kernels' signatures, and its host code."""
