"""Prompts of which only the lengths and the shared parts are known."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cupyengine.device import HostArray, int32
from cupyengine.engine.input_processor import LazyTokens
from cupyengine.ops.small.sampler import MIX_STEP, mix


class Demand(NamedTuple):
    """One request of a workload."""

    arrival_s: float
    prompt_len: int
    output_len: int
    streams: tuple[int, ...]
    """The prompt is a run of tokens from each. Prompts agree wherever they draw on the same stream."""
    run_len: int
    """Of every run but the last, which takes the rest."""


@dataclass(frozen=True, slots=True)
class MadeUpTokens(LazyTokens):
    """A token is a hash of its stream and its position."""

    demand: Demand
    vocab_size: int

    def __len__(self) -> int:
        return self.demand.prompt_len

    def __array__(self, dtype: Any = None, copy: Any = None) -> HostArray:
        streams, run_len = self.demand.streams, self.demand.run_len
        runs = [run_len] * (len(streams) - 1) + [len(self) - run_len * (len(streams) - 1)]
        words = np.repeat(_hash(np.array([stream % 2**64 for stream in streams], np.uint64)), runs)
        words += np.arange(len(self), dtype=np.uint64)
        return ((_hash(words) >> 32) * self.vocab_size >> 32).astype(dtype or int32)


def _hash(words: HostArray) -> HostArray:
    words += MIX_STEP
    return mix(words)
