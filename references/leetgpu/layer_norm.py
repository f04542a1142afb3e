"""LayerNorm of each of N rows, with a weight and a bias for each of C columns."""

import numpy as np

SIGNATURE = (
    "solve(const float* input, const float* weight, const float* bias, float* output, int N, int C, "
    "float eps)"
)


def reference(x, weight, bias, out, n, c, eps):
    out[:] = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + eps) * weight + bias


def cases():
    rng = np.random.default_rng(0)
    for n, c in ((1, 4), (3, 33), (2, 256), (33, 257), (5, 1025), (16, 4096)):
        x = 1 + 2 * rng.standard_normal((n, c), np.float32)
        x[0] /= 1000  # small enough for eps to matter
        weight, bias = rng.standard_normal((2, c), np.float32)
        yield x, weight, bias, np.full((n, c), np.nan, np.float32), n, c, 1e-5
