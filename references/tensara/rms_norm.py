"""RMSNorm of each row, with an epsilon of 1e-5."""

import numpy as np

SIGNATURE = "solution(const float* X, float* Y, size_t B, size_t N)"


def reference(x, out, rows, n):
    out[:] = x / np.sqrt(np.mean(x**2, axis=1, keepdims=True) + 1e-5)


def cases():
    rng = np.random.default_rng(0)
    for rows, n in ((1, 1), (3, 5), (2, 256), (33, 257), (5, 1025), (16, 4096)):
        x = 2 * rng.standard_normal((rows, n), np.float32)
        x[0] /= 1000  # small enough for the epsilon to matter
        yield x, np.full((rows, n), np.nan, np.float32), rows, n
