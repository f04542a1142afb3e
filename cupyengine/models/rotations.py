"""The table of rotary angles, from a config's RoPE settings in either of their two forms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cupyengine.device import HostArray, float32
from cupyengine.errors import unknown
from cupyengine.models.loading.model_config import ModelConfig

_ORIGINAL = "original_max_position_embeddings"


class RopeSettings:
    """Owns one set of RoPE settings, with the gaps filled from the rest of the config as in transformers."""

    def __init__(self, config: ModelConfig, stated: dict[str, Any] | None = None) -> None:
        """`stated` takes the place of the config's own mapping."""
        self.config = config
        stated = stated_settings(config) if stated is None else stated
        self._values = {
            "rope_theta": config.get("rope_theta", 10000.0),
            "partial_rotary_factor": config.get("partial_rotary_factor", 1),
            _ORIGINAL: config.get("max_position_embeddings"),
            **{name: value for name, value in stated.items() if value is not None},
        }
        self._values[_ORIGINAL] = config.get(_ORIGINAL, self._values[_ORIGINAL])
        self.kind = str(self.get("rope_type", self.get("type", "default")))
        if self.kind not in _SCALINGS:
            raise config.error(unknown("RoPE type", self.kind, _SCALINGS))

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def number(self, key: str, default: float | None = None) -> float:
        if (value := self.get(key, default)) is None:
            raise self.config.error(f"RoPE type {self.kind!r} needs the setting {key!r}")
        if not _positive(value):
            raise self.config.error(f"the RoPE setting {key} must be a positive number, not {value!r}")
        return float(value)

    def stretch(self) -> float:
        """How many times longer the context is than the one that the model was first trained on."""
        return self.number("factor", self.config.size("max_position_embeddings") / self.number(_ORIGINAL))

    def longest(self) -> tuple[int, str]:
        """The most positions that these settings serve, and the name of that limit."""
        longest = self.config.size("max_position_embeddings")
        if self.kind == "yarn" and (stretched := int(self.number(_ORIGINAL) * self.stretch())) > longest:
            return stretched, f"{_ORIGINAL} times YaRN's factor"
        if self.kind == "longrope" and (original := int(self.number(_ORIGINAL))) < longest:
            return original, f"{_ORIGINAL} (past it, longrope changes the keys that are already cached)"
        return longest, "max_position_embeddings"

    def table(self, head_dim: int, positions: int, *, partial: bool = False) -> HostArray:
        """[position, rotary_dim]: cosines, then sines. With `partial`, only part of a head need rotate."""
        share = self.number("partial_rotary_factor")
        if share > 1 or (share < 1 and not partial):
            raise self.config.error(f"partial_rotary_factor {share} is not supported for this architecture")
        if head_dim % 2:
            raise self.config.error(f"rotary embeddings need an even head_dim, not {head_dim}")
        if (dim := int(head_dim * share)) % 2 or not dim:
            raise self.config.error(
                f"{share} of a head of {head_dim} is {dim} dims, which cannot rotate in pairs"
            )
        frequencies, gain = _SCALINGS[self.kind](
            self.number("rope_theta") ** -(np.arange(0, dim, 2) / dim), self
        )
        # Models are trained on angles rounded to float32.
        angles = np.arange(positions, dtype=float32)[:, None] * frequencies.astype(float32)
        table: HostArray = np.hstack([np.cos(angles), np.sin(angles)]) * np.float32(gain)
        return table


def stated_settings(config: ModelConfig) -> dict[str, Any]:
    """Where a file has both forms, the older wins, as in transformers."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    settings = config.mapping(key)
    if any(isinstance(value, dict) for value in settings.values()):
        raise config.error(f"{key} has settings for each layer type, which this architecture does not take")
    return settings


def _positive(value: Any) -> bool:
    return type(value) in (int, float) and value > 0


_Scaled = tuple[HostArray, float]
"""The frequencies, and a gain on both queries and keys."""


def _blend(frequencies: HostArray, kept: HostArray, factor: float) -> HostArray:
    """Fast waves are kept, slow ones are stretched by `factor`, and those between are a blend."""
    kept = np.clip(kept, 0, 1)
    blended: HostArray = frequencies * (kept + (1 - kept) / factor)
    return blended


def _llama3(frequencies: HostArray, rope: RopeSettings) -> _Scaled:
    """Blends by the number of turns that a wave makes in the original context."""
    turns = rope.number(_ORIGINAL) * frequencies / (2 * np.pi)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    return _blend(frequencies, (turns - low) / (high - low), rope.number("factor")), 1


def _yarn(frequencies: HostArray, rope: RopeSettings) -> _Scaled:
    """Blends by a wave's index, and sharpens attention to make up for the longer context."""
    pairs, factor = len(frequencies), rope.stretch()

    def index_with(key: str, default: float) -> float:
        """Of the wave that makes this many turns in the original context."""
        turns = rope.number(key) if rope.get(key) else default
        return pairs * math.log(rope.number(_ORIGINAL) / (2 * math.pi * turns), rope.number("rope_theta"))

    def gain(weight: float = 1) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    low, high = index_with("beta_fast", 32), index_with("beta_slow", 1)
    if rope.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    kept = 1 - (np.arange(pairs) - low) / (high - low or 0.001)
    weighted = rope.get("mscale") and rope.get("mscale_all_dim")
    usual = gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim")) if weighted else gain()
    return _blend(frequencies, kept, factor), rope.number("attention_factor", usual)


def _longrope(frequencies: HostArray, rope: RopeSettings) -> _Scaled:
    """Each wave has a factor of its own. These are the ones for the original context: see `longest`."""
    factors = rope.get("short_factor")
    if not (isinstance(factors, list) and len(factors) == len(frequencies) and all(map(_positive, factors))):
        raise rope.config.error(
            f"the RoPE setting short_factor must list {len(frequencies)} positive numbers"
        )
    usual = math.sqrt(1 + math.log(max(rope.stretch(), 1), rope.number(_ORIGINAL)))
    return frequencies / np.array(factors), rope.number("attention_factor", usual)


_SCALINGS: dict[str, Callable[[HostArray, RopeSettings], _Scaled]] = {
    "default": lambda frequencies, rope: (frequencies, 1),
    "linear": lambda frequencies, rope: (frequencies / rope.number("factor"), 1),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
