"""Saved benchmark results, their tables, and the comparison of two runs."""
