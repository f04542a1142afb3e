"""Benchmark suites: what they hold, and how they are timed under pytest-benchmark."""
