"""1-D convolution with a centred filter of odd length, not flipped, and zeros beyond the ends."""

import numpy as np

SIGNATURE = "solution(const float* A, const float* B, float* C, size_t N, size_t K)"


def reference(signal, taps, out, n, k):
    out[:] = np.correlate(np.pad(signal, k // 2), taps)


def cases():
    rng = np.random.default_rng(0)
    for n, k in ((2, 1), (5, 3), (256, 5), (257, 33), (1025, 257), (2100, 2047), (20_011, 17)):
        yield (
            rng.standard_normal(n, np.float32),
            rng.standard_normal(k, np.float32),
            np.full(n, np.nan, np.float32),
            n,
            k,
        )
