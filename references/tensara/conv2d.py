"""2-D convolution with a centred filter of odd sizes, not flipped, and zeros beyond the edges."""

import numpy as np

SIGNATURE = "solution(const float* A, const float* B, float* C, size_t H, size_t W, size_t Kh, size_t Kw)"


def reference(image, taps, out, h, w, kh, kw):
    padded = np.pad(image, ((kh // 2,), (kw // 2,)))
    out[:] = np.einsum("yxij,ij->yx", np.lib.stride_tricks.sliding_window_view(padded, taps.shape), taps)


def cases():
    rng = np.random.default_rng(0)
    for h, w, kh, kw in (
        (2, 2, 1, 1),
        (4, 6, 3, 5),
        (32, 32, 3, 3),
        (35, 70, 5, 1),
        (33, 40, 31, 31),
        (130, 97, 3, 7),
    ):
        image, taps = (
            1 + rng.standard_normal((h, w), np.float32),
            1 + rng.standard_normal((kh, kw), np.float32),
        )
        yield image, taps, np.full((h, w), np.nan, np.float32), h, w, kh, kw
