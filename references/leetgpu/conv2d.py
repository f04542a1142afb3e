"""2-D convolution with valid padding. The filter is not flipped."""

import numpy as np

SIGNATURE = (
    "solve(const float* input, const float* kernel, float* output, int input_rows, int input_cols, "
    "int kernel_rows, int kernel_cols)"
)


def reference(image, taps, out, *sizes):
    windows = np.lib.stride_tricks.sliding_window_view(image, taps.shape)
    out[:] = np.einsum("yxij,ij->yx", windows, taps)


def cases():
    rng = np.random.default_rng(0)
    for sizes in (
        (1, 1, 1, 1),
        (4, 5, 2, 3),
        (18, 18, 3, 3),
        (35, 70, 5, 1),
        (48, 65, 31, 31),
        (130, 97, 4, 7),
    ):
        rows, cols, kernel_rows, kernel_cols = sizes
        image, taps = (
            1 + rng.standard_normal(sizes[:2], np.float32),
            1 + rng.standard_normal(sizes[2:], np.float32),
        )
        yield (
            image,
            taps,
            np.full((rows - kernel_rows + 1, cols - kernel_cols + 1), np.nan, np.float32),
            *sizes,
        )
