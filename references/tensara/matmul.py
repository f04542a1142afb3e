"""The matrix product of A, m by k, and B, k by n. All are row-major."""

import numpy as np

SIGNATURE = (
    "solution(const float* input_a, const float* input_b, float* output_c, size_t m, size_t n, size_t k)"
)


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
        a, b = 1 + rng.standard_normal((m, k), np.float32), 1 + rng.standard_normal((k, n), np.float32)
        yield a, b, np.full((m, n), np.nan, np.float32), m, n, k
