"""1-D convolution with valid padding. The filter is not flipped."""

import numpy as np

SIGNATURE = "solve(const float* input, const float* kernel, float* output, int input_size, int kernel_size)"


def reference(signal, taps, out, input_size, kernel_size):
    out[:] = np.correlate(signal, taps)


def flipped(signal, taps, *rest):
    reference(signal, taps[::-1], *rest)


MISTAKES = {"the filter is flipped: output i is the sum of filter[k] * input[i + k]": flipped}


def is_counted(signal, taps, out, input_size, kernel_size):
    return (input_size, kernel_size) == (4222, 127)  # 4,096 outputs


def cases():
    rng = np.random.default_rng(0)
    # Both sizes at and around the usual tile edges, the longest filter, and the longest input.
    sizes = [(1, 1), (5, 3), (4, 2), (7, 7), (100, 1), (4222, 127)]
    sizes += [(edge + step + 4, 5) for edge in (32, 128, 256, 512, 1024, 2048, 4096) for step in (-1, 0, 1)]
    sizes += [(edge, 3) for edge in (256, 1024)]
    sizes += [(taps + 299, taps) for taps in (16, 31, 32, 33, 64, 255, 256, 257, 513)]
    sizes += [(taps + 40, taps) for taps in (1023, 1024, 1025)]
    sizes += [(2047, 2047), (2047 + 1100, 2047), (20_011, 18), (1_500_000, 2)]
    for length, taps in sizes:
        signal, weights = rng.standard_normal(length, np.float32), rng.standard_normal(taps, np.float32)
        signal[[0, -1]], weights[[0, -1]] = (3, -2), (2.5, -1.5)  # so that losing an end shows
        if length - taps < 8:  # with so few outputs, terms that cancel would leave only rounding error
            signal, weights = abs(signal), abs(weights)
        yield signal, weights, np.full(length - taps + 1, np.nan, np.float32), length, taps
