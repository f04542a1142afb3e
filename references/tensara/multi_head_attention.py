"""Scaled dot-product attention on tensors of [batch, head, token, dim], with no mask."""

import numpy as np

SIGNATURE = (
    "solution(const float* Q, const float* K, const float* V, float* output, size_t B, size_t H, "
    "size_t S, size_t E)"
)


def reference(q, k, v, out, b, h, s, e):
    scores = q @ k.mT / np.sqrt(e)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out[:] = weights / weights.sum(axis=-1, keepdims=True) @ v


def cases():
    rng = np.random.default_rng(0)
    for shape in ((1, 1, 1, 32), (1, 2, 3, 32), (2, 3, 17, 32), (1, 2, 64, 64), (2, 1, 70, 128)):
        q, k, v = rng.standard_normal((3, *shape), np.float32)
        yield 2 * q, k, 1 + v, np.full(shape, np.nan, np.float32), *shape
