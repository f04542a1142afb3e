"""RMSNorm of one vector, with one scale and one shift."""

import numpy as np

SIGNATURE = "solve(const float* input, float gamma, float beta, float* output, int N, float eps)"


def reference(x, gamma, beta, out, n, eps):
    out[:] = gamma * x / np.sqrt(np.mean(x**2) + eps) + beta


def cases():
    rng = np.random.default_rng(0)
    for n in (1, 2, 33, 255, 256, 257, 1025, 5000):
        scale = 0.003 if n == 33 else 2  # small enough for eps to matter
        yield scale * rng.standard_normal(n, np.float32), 1.5, 0.25, np.full(n, np.nan, np.float32), n, 1e-5
