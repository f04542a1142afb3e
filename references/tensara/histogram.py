"""How often each pixel value from 0 to num_bins - 1 occurs. The counts start as 0."""

import numpy as np

SIGNATURE = "solution(const float* image, int num_bins, float* histogram, size_t height, size_t width)"


def reference(image, bins, out, height, width):
    out[:] = np.bincount(image.astype(int).ravel(), minlength=bins)


def cases():
    rng = np.random.default_rng(0)
    for height, width, bins in ((1, 1, 64), (3, 5, 64), (33, 31, 128), (64, 128, 256), (257, 130, 256)):
        image = rng.integers(0, bins, (height, width)).astype(np.float32)
        yield image, bins, np.zeros(bins, np.float32), height, width
