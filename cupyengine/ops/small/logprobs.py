"""Log-probabilities from raw logits, before any penalty, temperature or filter."""

from abc import ABC, abstractmethod

import numpy as np

from cupyengine.device import Array, HostArray
from cupyengine.ops.base import OnHost, Operation, wide
from cupyengine.ops.small.sampler import SamplerSpec


class Logprobs(Operation[SamplerSpec], ABC):
    kind = "logprobs"

    @abstractmethod
    def run(self, logits: Array, tokens: Array, ids: Array, values: Array) -> None:
        """
        `ids` (int32) and `values` (float32) are [row, 1 + k]. Column 0 gets the rank, from 1, and the
        log-probability of `tokens[row]`. The rest get the k likeliest tokens, the lower id first in a tie.
        """


def rank_tokens(logits: HostArray, tokens: HostArray, k: int) -> tuple[HostArray, HostArray]:
    """The contract's `ids` and `values`."""
    logits = wide(logits)
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    order = np.argsort(-logits, axis=1, kind="stable")
    chosen = np.maximum(tokens, 0)[:, None]
    ranks = (order == chosen).argmax(axis=1)[:, None] + 1
    values = np.take_along_axis(logprobs, np.hstack([chosen, order[:, :k]]), axis=1)
    return np.hstack([ranks, order[:, :k]]), values


class ReferenceLogprobs(OnHost, Logprobs):
    """NumPy in float64, with a sort, on the host."""

    def run(self, logits: Array, tokens: Array, ids: Array, values: Array) -> None:
        read = self.device.to_host
        results = rank_tokens(read(logits), read(tokens[: len(logits)]), ids.shape[1] - 1)
        for array, result in zip((ids, values), results, strict=True):
            self.device.write(array, result.astype(array.dtype))
