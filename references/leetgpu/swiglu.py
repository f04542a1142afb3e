"""SwiGLU: SiLU of the input's first half, times its second half."""

import numpy as np

SIGNATURE = "solve(const float* input, float* output, int N)"


def reference(x, out, n):
    gate, up = np.split(x, 2)
    out[:] = gate / (1 + np.exp(-gate)) * up


def cases():
    rng = np.random.default_rng(0)
    for n in (2, 4, 66, 510, 512, 514, 2050, 70_002):
        yield 2 * rng.standard_normal(n, np.float32), np.full(n // 2, np.nan, np.float32), n
