"""ReLU: max(x, 0)."""

import numpy as np

SIGNATURE = "solution(const float* input, float* output, size_t n, size_t m)"


def reference(x, out, n, m):
    out[:] = np.maximum(x, 0)


def cases():
    rng = np.random.default_rng(0)
    for n, m in ((1, 1), (3, 5), (33, 31), (64, 128), (257, 130)):
        x = 2 * rng.standard_normal(n * m, np.float32)
        x[-1] = 1.5
        yield x, np.full(n * m, np.nan, np.float32), n, m
