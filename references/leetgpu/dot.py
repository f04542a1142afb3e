"""The dot product of two vectors. The result starts as 0."""

import numpy as np

SIGNATURE = "solve(const float* A, const float* B, float* result, int N)"


def reference(a, b, out, n):
    out[0] = a @ b


def cases():
    rng = np.random.default_rng(0)
    for n in (1, 2, 33, 255, 256, 257, 1024, 1025, 70_001):
        a, b = (rng.integers(-16, 17, (2, n)) / 8).astype(
            np.float32
        )  # sums of eighths are exact in any order
        a[[0, -1]] = b[[0, -1]] = 3
        yield a, b, np.zeros(1, np.float32), n
