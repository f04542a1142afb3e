"""How often each value from 0 to num_bins - 1 occurs. The counts start as 0."""

import numpy as np

SIGNATURE = "solve(const int* input, int* histogram, int N, int num_bins)"


def reference(x, out, n, bins):
    out[:] = np.bincount(x, minlength=bins)


def cases():
    rng = np.random.default_rng(0)
    for n, bins in ((1, 1), (5, 3), (256, 256), (257, 10), (1025, 1024), (70_001, 300)):
        yield rng.integers(0, bins, n, np.int32), np.zeros(bins, np.int32), n, bins
