"""Chooses each sequence's next token: biases, penalties, temperature, min-p, top-k, top-p, then a draw."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.device import Array, Device, DType, HostArray, int32
from cupyengine.ops.base import OnHost, Operation, wide
from cupyengine.variant import Limits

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
        ("num_biases", np.int32),  # always 0 for a variant without the feature `logit_bias`
    ]
)
"""One sequence's settings. On the device they are int32 words, read as `struct Settings`."""
SETTINGS_WORDS = SETTINGS.itemsize // 4

BIAS = np.dtype([("token", np.int32), ("bias", np.float32), ("banned_below", np.int32)])
"""
Added to a token's logit. The token cannot follow fewer than `banned_below` tokens, which is how
`min_tokens` holds back the stop tokens. On the device it is int32 words, read as `struct Bias`.
"""
BIAS_WORDS = BIAS.itemsize // 4
MAX_BIASES = 2048

MIX_STEP = 0x9E3779B97F4A7C15
"""From one state of SplitMix64 to the next."""

NOT_FINITE = -1
"""Given in place of a token when the logits hold NaN, or their largest is infinite."""


@dataclass(frozen=True)
class SamplerSpec:
    dtype: DType
    vocab_size: int
    logit_bias: bool = False
    """The engine leaves this off, and refuses only those requests that need what its sampler lacks."""
    multi_query: bool = False
    """Several rows may share a seat, with consecutive lengths and the draft tokens already in its history."""

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for name in ("logit_bias", "multi_query") if getattr(self, name))


class Sampler(Operation[SamplerSpec], ABC):
    kind = "sampler"

    def __init__(self, device: Device, spec: SamplerSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        if "logit_bias" in self.features:
            self.biases = device.zeros((limits.max_num_seqs, MAX_BIASES, BIAS_WORDS), int32)
            """[seat, entry, word]: a seat's first `num_biases` entries count, and no two share a token."""

    @abstractmethod
    def run(self, logits: Array, settings: Array, lengths: Array, history: Array, out: Array) -> None:
        """
        Row `i` of `logits` follows the tokens `history[seat, :lengths[i]]`. Its token goes to `out[i]`
        and is appended there (as 0 if it is NOT_FINITE). A row of length 0 is padding and is skipped.

        Where rows share a seat, one's token replaces a draft that the next reads. That one may see either,
        since its token is thrown away if they differ.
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


def bias(logits: HostArray, biases: HostArray, length: int) -> HostArray:
    logits = wide(logits)
    logits[biases["token"]] += np.where(length < biases["banned_below"], -np.inf, biases["bias"])
    return logits


def sample(logits: HostArray, settings: Any, history: HostArray, biases: HostArray | None = None) -> int:
    if biases is not None:
        logits = bias(logits, biases, len(history))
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

    features = ("logit_bias", "multi_query")

    def run(self, logits: Array, settings: Array, lengths: Array, history: Array, out: Array) -> None:
        read, write = self.device.to_host, self.device.write
        all_settings = read(settings[: len(logits)]).view(SETTINGS)[:, 0]
        for row, length in enumerate(read(lengths[: len(logits)]).tolist()):
            if length:
                seat, count = (int(all_settings[row][name]) for name in ("seat", "num_biases"))
                tokens = history[seat]
                biases = read(self.biases[seat, :count]).view(BIAS)[:, 0] if count else None
                token = sample(read(logits[row]), all_settings[row], read(tokens[:length]), biases)
                write(out[row : row + 1], np.array([token], int32))
                write(tokens[length : length + 1], np.array([max(token, 0)], int32))
