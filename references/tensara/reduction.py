"""The sum over one dimension of a tensor. The result starts as 0."""

import numpy as np

SIGNATURE = "solution(const float* input, int dim, float* output, const size_t* shape, size_t ndim)"


def reference(x, dim, out, shape, ndim):
    out[:] = x.sum(axis=dim, keepdims=True)


def cases():
    rng = np.random.default_rng(0)
    for shape, dim in (
        ((1, 2), 0),
        ((3, 33), 1),
        ((5, 3), 0),
        ((2, 257, 3), 1),
        ((3, 4, 5, 6), 2),
        ((9, 1025), 1),
    ):
        x = (rng.integers(-16, 25, shape) / 8).astype(np.float32)  # sums of eighths are exact in any order
        out = np.zeros_like(x.sum(axis=dim, keepdims=True))
        yield x, dim, out, np.array(shape, np.uint64), len(shape)
