"""Softmax attention of M queries over N keys, scaled by 1 / sqrt(d), with no mask."""

import numpy as np

SIGNATURE = "solve(const float* Q, const float* K, const float* V, float* output, int M, int N, int d)"


def reference(q, k, v, out, m, n, d):
    scores = q @ k.T / np.sqrt(d)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out[:] = weights / weights.sum(axis=-1, keepdims=True) @ v


def cases():
    rng = np.random.default_rng(0)
    for m, n, d in ((1, 1, 1), (2, 3, 4), (16, 32, 16), (33, 17, 7), (5, 257, 128), (70, 130, 64)):
        q = 2 * rng.standard_normal((m, d), np.float32)
        k, v = rng.standard_normal((2, n, d), np.float32)
        yield q, k, 1 + v, np.full((m, d), np.nan, np.float32), m, n, d
