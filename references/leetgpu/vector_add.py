"""The sum of two vectors, element by element."""

import numpy as np

SIGNATURE = "solve(const float* A, const float* B, float* C, int N)"


def reference(a, b, out, n):
    out[:] = a + b


def cases():
    rng = np.random.default_rng(0)
    for n in (1, 2, 33, 255, 256, 257, 1024, 1025, 70_001):
        a, b = rng.standard_normal((2, n), np.float32)
        yield a, b, np.full(n, np.nan, np.float32), n
