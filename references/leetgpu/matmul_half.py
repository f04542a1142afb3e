"""C = alpha * A @ B + beta * C in half precision, summed in float. A is M by K, and B is K by N."""

import numpy as np

SIGNATURE = "solve(const half* A, const half* B, half* C, int M, int N, int K, float alpha, float beta)"


def reference(a, b, c, m, n, k, alpha, beta):
    c[:] = alpha * (a @ b) + beta * c


def cases():
    rng = np.random.default_rng(0)
    for m, n, k in ((16, 16, 16), (32, 48, 16), (17, 33, 65), (128, 128, 64), (16, 32, 2048)):
        a, b, c = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n), (m, n)))
        yield a, b, c, m, n, k, *((1.0, 0.0) if m == n == k else (0.5, 2.0))
