"""GELU in its exact form: x * (1 + erf(x / sqrt(2))) / 2."""

import math

import numpy as np

SIGNATURE = "solve(const float* input, float* output, int N)"


def reference(x, out, n):
    out[:] = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def cases():
    rng = np.random.default_rng(0)
    for n in (1, 2, 33, 255, 256, 257, 1024, 1025, 70_001):
        x = 2 * rng.standard_normal(n, np.float32)
        x[-1] = 1.5
        yield x, np.full(n, np.nan, np.float32), n
