"""The table of rotary angles, from a config's RoPE settings in either of their two forms."""

from typing import Any

import numpy as np

from cupyengine.device import HostArray, float32
from cupyengine.errors import unknown
from cupyengine.models.model_config import ModelConfig


def rotation_table(config: ModelConfig, head_dim: int, positions: int, theta: float = 10000.0) -> HostArray:
    """[position, head_dim]: cosines, then sines. `theta` is the family's default."""
    settings = config.get("rope_scaling") or config.get("rope_parameters", {})
    if not isinstance(settings, dict):
        raise config.error(f"the RoPE settings must be a mapping, not {settings!r}")
    if settings.get("partial_rotary_factor", config.get("partial_rotary_factor", 1)) != 1:
        raise config.error("partial_rotary_factor is not supported")
    kind = settings.get("rope_type", settings.get("type", "default"))
    if kind not in _SCALINGS:
        raise config.error(unknown("RoPE type", kind, _SCALINGS))
    try:
        base = float(settings.get("rope_theta", config.number("rope_theta", theta)))
        frequencies = _SCALINGS[kind](base ** -(np.arange(0, head_dim, 2) / head_dim), settings)
    except KeyError as missing:
        raise config.error(f"RoPE type {kind!r} needs the setting {missing}") from None
    # Models are trained on angles rounded to float32.
    angles = np.arange(positions, dtype=float32)[:, None] * frequencies.astype(float32)
    return np.hstack([np.cos(angles), np.sin(angles)])


def _llama3(frequencies: HostArray, settings: dict[str, Any]) -> HostArray:
    """Slow waves are stretched by `factor`, fast ones are kept, and those between are blended."""
    turns = settings["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    low, high = settings["low_freq_factor"], settings["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    scaled: HostArray = frequencies * (kept + (1 - kept) / settings["factor"])
    return scaled


_SCALINGS = {
    "default": lambda frequencies, settings: frequencies,
    "linear": lambda frequencies, settings: frequencies / settings["factor"],
    "llama3": _llama3,
}
