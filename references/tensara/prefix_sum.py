"""The inclusive prefix sum: element i is the sum of elements 0 to i."""

import numpy as np

SIGNATURE = "solution(const float* input, float* output, size_t N)"


def reference(x, out, n):
    out[:] = np.cumsum(x)


def cases():
    rng = np.random.default_rng(0)
    for n in (1, 2, 33, 255, 256, 257, 1024, 1025, 2049, 70_001):
        x = (rng.integers(-16, 17, n) / 8).astype(np.float32)  # sums of eighths are exact in any order
        x[[0, -1]] = 3
        yield x, np.full(n, np.nan, np.float32), n
