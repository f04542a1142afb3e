"""The matrix product of A, M by N, and B, N by K. All are row-major."""

import numpy as np

SIGNATURE = "solve(const float* A, const float* B, float* C, int M, int N, int K)"


def reference(a, b, out, m, n, k):
    out[:] = a @ b


def cases():
    rng = np.random.default_rng(0)
    for m, n, k in (
        (1, 1, 1),
        (2, 3, 4),
        (16, 16, 16),
        (33, 17, 65),
        (1, 300, 70),
        (128, 64, 128),
        (130, 131, 129),
    ):
        a, b = 1 + rng.standard_normal((m, n), np.float32), 1 + rng.standard_normal((n, k), np.float32)
        yield a, b, np.full((m, k), np.nan, np.float32), m, n, k
