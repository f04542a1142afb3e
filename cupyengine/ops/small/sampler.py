"""Chooses each sequence's next token: penalties, temperature, min-p, top-k, top-p, then a draw."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.device import Array, DType, HostArray, int32
from cupyengine.ops.base import OnHost, Operation, wide

SETTINGS = np.dtype(
    [
        ("stream", np.uint64),  # names this sample's noise
        ("seat", np.int32),
        ("prompt_len", np.int32),
        ("top_k", np.int32),  # 0 for all
        ("temperature", np.float32),
        ("top_p", np.float32),
        ("min_p", np.float32),
        ("repetition_penalty", np.float32),
        ("presence_penalty", np.float32),
        ("frequency_penalty", np.float32),
        ("padding", np.int32),
    ]
)
"""One sequence's settings. On the device they are int32 words, read as `struct Settings`."""
SETTINGS_WORDS = SETTINGS.itemsize // 4

MIX_STEP = 0x9E3779B97F4A7C15
"""From one state of SplitMix64 to the next."""

NOT_FINITE = -1
"""Given in place of a token when the logits hold NaN, or their largest is infinite."""


@dataclass(frozen=True)
class SamplerSpec:
    dtype: DType
    vocab_size: int


class Sampler(Operation[SamplerSpec], ABC):
    kind = "sampler"

    @abstractmethod
    def run(self, logits: Array, settings: Array, lengths: Array, history: Array, out: Array) -> None:
        """
        Row `i` of `logits` follows the tokens `history[seat, :lengths[i]]`. Its token goes to `out[i]`
        and is appended there (as 0 if it is NOT_FINITE). A row of length 0 is padding and is skipped.
        """


def mix(words: HostArray) -> HostArray:
    """SplitMix64's output function, on uint64 and in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> shift
        words *= factor
    words ^= words >> 31
    return words


def gumbel_noise(stream: int, position: int, vocab_size: int) -> HostArray:
    """A function of stream, position and token alone, so batching and preemption cannot change it."""
    counters = np.uint64(position << 32) + np.arange(vocab_size, dtype=np.uint64)
    bits = mix(np.uint64(stream) + counters * np.uint64(MIX_STEP)) >> np.uint64(32)
    uniform = np.minimum((bits + 0.5) / 2**32, 1 - 2**-24)
    noise: HostArray = -np.log(-np.log1p(-uniform))
    return noise


def penalise(logits: HostArray, settings: Any, history: HostArray) -> HostArray:
    """Repetition looks at prompt and output; presence and frequency look at the output alone."""
    logits = wide(logits)
    factor = settings["repetition_penalty"]
    logits[history] = np.where(logits[history] > 0, logits[history] / factor, logits[history] * factor)
    counts = np.bincount(history[settings["prompt_len"] :], minlength=len(logits))
    logits -= counts * settings["frequency_penalty"] + (counts > 0) * settings["presence_penalty"]
    return logits


def support(logits: HostArray, settings: Any) -> HostArray:
    """Which tokens may be drawn. Tokens that tie at a cut all stay."""
    weights = np.exp((logits - logits.max()) / settings["temperature"])
    kept: HostArray = weights >= settings["min_p"]
    if 0 < settings["top_k"] < len(logits):
        kept &= logits >= np.sort(logits)[-settings["top_k"]]
    if settings["top_p"] < 1:
        order = np.argsort(-logits)
        mass = np.cumsum((weights * kept)[order])
        kept &= logits >= logits[order[np.searchsorted(mass, settings["top_p"] * mass[-1])]]
    return kept


def sample(logits: HostArray, settings: Any, history: HostArray) -> int:
    logits = penalise(logits, settings, history)
    if not np.isfinite(logits.max()):
        return NOT_FINITE
    if settings["temperature"] == 0:
        return int(logits.argmax())
    scores = (logits - logits.max()) / settings["temperature"]
    scores += gumbel_noise(int(settings["stream"]), len(history), len(logits))
    return int(np.where(support(logits, settings), scores, -np.inf).argmax())


class ReferenceSampler(OnHost, Sampler):
    """NumPy in float64, with a sort, on the host."""

    def run(self, logits: Array, settings: Array, lengths: Array, history: Array, out: Array) -> None:
        read, write = self.device.to_host, self.device.write
        all_settings = read(settings[: len(logits)]).view(SETTINGS)[:, 0]
        for row, length in enumerate(read(lengths[: len(logits)]).tolist()):
            if length:
                tokens = history[int(all_settings[row]["seat"])]
                token = sample(read(logits[row]), all_settings[row], read(tokens[:length]))
                write(out[row : row + 1], np.array([token], int32))
                write(tokens[length : length + 1], np.array([max(token, 0)], int32))
