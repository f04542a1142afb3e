"""Softmax over one dimension of a tensor."""

import numpy as np

SIGNATURE = "solution(const float* input, int dim, float* output, const size_t* shape, size_t ndim)"


def reference(x, dim, out, shape, ndim):
    weights = np.exp(x - x.max(axis=dim, keepdims=True))
    out[:] = weights / weights.sum(axis=dim, keepdims=True)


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
        x = 100 + rng.standard_normal(shape, np.float32)  # overflows unless the largest is subtracted
        yield x, dim, np.full(shape, np.nan, np.float32), np.array(shape, np.uint64), len(shape)
