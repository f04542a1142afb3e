"""Rotary position embedding (RoPE) of M rows. Element j pairs with element j + D / 2."""

import numpy as np

SIGNATURE = "solve(float* Q, float* cos, float* sin, float* output, int M, int D)"


def reference(q, cos, sin, out, m, d):
    first, second = np.split(q, 2, axis=1)
    out[:] = q * cos + np.hstack([-second, first]) * sin


def cases():
    rng = np.random.default_rng(0)
    for m, d in ((1, 2), (3, 6), (4, 64), (33, 130), (257, 128)):
        angles = np.tile(rng.uniform(0, 2 * np.pi, (m, d // 2)), 2).astype(np.float32)
        yield (
            rng.standard_normal((m, d), np.float32),
            np.cos(angles),
            np.sin(angles),
            np.full((m, d), np.nan, np.float32),
            m,
            d,
        )
