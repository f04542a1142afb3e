"""GELU in its tanh approximation."""

import numpy as np

SIGNATURE = "solution(const float* input, float* output, size_t n, size_t m)"


def reference(x, out, n, m):
    out[:] = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def cases():
    rng = np.random.default_rng(0)
    for n, m in ((1, 1), (3, 5), (33, 31), (64, 128), (257, 130)):
        x = 2 * rng.standard_normal(n * m, np.float32)
        x[-1] = 1.5
        yield x, np.full(n * m, np.nan, np.float32), n, m
