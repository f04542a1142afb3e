"""A whole CUDA program, host code too: built by either compiler, and run under the sanitizer."""
