"""Benchmark suites: what they hold, how they are timed under pytest-benchmark, and their reports."""
