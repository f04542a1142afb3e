"""The KV cache as allocators see it: block ids, and nothing else."""
