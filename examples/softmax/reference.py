import numpy as np


def reference(x, out, n):
    """Takes what solve() takes, in float64, and writes in place."""
    weights = np.exp(x - x.max())
    out[:] = weights / weights.sum()


def cases():
    """Yields solve()'s arguments. An array of NaN is an output, and must be written in full."""
    rng = np.random.default_rng(0)
    for n in (1, 255, 256, 257, 5000):
        x = 100 + rng.standard_normal(n, np.float32)  # overflows unless the largest is subtracted
        yield x, np.full(n, np.nan, np.float32), n
