"""The transpose of a row-major matrix."""

import numpy as np

SIGNATURE = "solve(const float* input, float* output, int rows, int cols)"


def reference(x, out, rows, cols):
    out[:] = x.T


def cases():
    rng = np.random.default_rng(0)
    for rows, cols in ((1, 1), (2, 3), (32, 32), (33, 31), (1, 300), (300, 1), (257, 130)):
        yield (
            rng.standard_normal((rows, cols), np.float32),
            np.full((cols, rows), np.nan, np.float32),
            rows,
            cols,
        )
