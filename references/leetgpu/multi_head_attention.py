"""Self-attention with h heads, each of which takes d_model / h adjacent columns. There is no mask."""

import numpy as np

SIGNATURE = "solve(const float* Q, const float* K, const float* V, float* output, int N, int d_model, int h)"


def reference(q, k, v, out, n, d_model, h):
    q, k, v = (x.reshape(n, h, -1).swapaxes(0, 1) for x in (q, k, v))
    scores = q @ k.mT / np.sqrt(d_model / h)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out[:] = (weights / weights.sum(axis=-1, keepdims=True) @ v).swapaxes(0, 1).reshape(n, d_model)


def cases():
    rng = np.random.default_rng(0)
    for n, d_model, h in ((1, 2, 1), (2, 4, 2), (17, 24, 3), (32, 128, 4), (70, 128, 2)):
        q, k, v = rng.standard_normal((3, n, d_model), np.float32)
        yield 2 * q, k, 1 + v, np.full((n, d_model), np.nan, np.float32), n, d_model, h
