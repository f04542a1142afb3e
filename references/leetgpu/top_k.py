"""The k largest elements, in descending order."""

import numpy as np

SIGNATURE = "solve(const float* input, float* output, int N, int k)"


def reference(x, out, n, k):
    out[:] = np.sort(x)[::-1][:k]


def cases():
    rng = np.random.default_rng(0)
    for n, k in ((1, 1), (5, 3), (33, 33), (256, 1), (257, 10), (1025, 100), (5000, 50)):
        x = (rng.integers(-n, n // 8 + 1, n) / 4).astype(np.float32)  # with ties, and mostly below 0
        x[-1] = x.max()
        yield x, np.full(k, np.nan, np.float32), n, k
