"""LayerNorm over the last three dimensions, with an epsilon of 1e-5."""

import numpy as np

SIGNATURE = (
    "solution(const float* X, const float* gamma, const float* beta, float* Y, size_t B, size_t F, "
    "size_t D1, size_t D2)"
)


def reference(x, gamma, beta, out, *sizes):
    out[:] = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * gamma + beta


def cases():
    rng = np.random.default_rng(0)
    for rows, *sizes in ((1, 1, 2, 2), (3, 3, 5, 2), (2, 4, 8, 8), (5, 3, 11, 33), (4, 16, 16, 16)):
        width = np.prod(sizes)
        x = 1 + 2 * rng.standard_normal((rows, width), np.float32)
        x[0] /= 1000  # small enough for the epsilon to matter
        gamma, beta = rng.standard_normal((2, width), np.float32)
        yield x, gamma, beta, np.full((rows, width), np.nan, np.float32), rows, *sizes
