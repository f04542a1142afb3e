"""Softmax of one vector."""

import numpy as np

SIGNATURE = "solve(const float* input, float* output, int N)"


def reference(x, out, n):
    weights = np.exp(x - x.max())
    out[:] = weights / weights.sum()


def cases():
    rng = np.random.default_rng(0)
    for n in (1, 2, 33, 255, 256, 257, 1025, 5000):
        # With the first, exp() overflows unless the largest is subtracted. With the second, that is below 0.
        x = (100 if n % 2 else -120) + rng.standard_normal(n, np.float32)
        yield x, np.full(n, np.nan, np.float32), n
