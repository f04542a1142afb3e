"""The mean cross-entropy loss of N rows of C logits. The result starts as 0."""

import numpy as np

SIGNATURE = "solve(const float* logits, const int* true_labels, float* loss, int N, int C)"


def reference(logits, labels, loss, n, c):
    loss[0] = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(n), labels])


def cases():
    rng = np.random.default_rng(0)
    for n, c in ((1, 2), (3, 5), (33, 32), (257, 10), (5, 1000), (1025, 33)):
        logits = rng.uniform(-3, 3, (n, c)).astype(np.float32)
        labels = rng.integers(0, c, n, np.int32)
        labels[0] = logits[0].argmin()  # a loss near 0 would be mostly rounding error
        yield logits, labels, np.zeros(1, np.float32), n, c
