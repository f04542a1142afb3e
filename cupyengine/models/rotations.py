"""The table of rotary angles, from a config's RoPE settings in either of their two forms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cupyengine.device import HostArray, float32
from cupyengine.errors import unknown
from cupyengine.models.loading.model_config import ModelConfig


def rotation_table(config: ModelConfig, head_dim: int, positions: int, theta: float = 10000.0) -> HostArray:
    """[position, head_dim]: cosines, then sines. `theta` is the family's default."""
    if head_dim % 2:
        raise config.error(f"rotary embeddings need an even head_dim, not {head_dim}")
    settings = _settings(config)
    if settings.get("partial_rotary_factor", config.get("partial_rotary_factor", 1)) != 1:
        raise config.error("partial_rotary_factor is not supported")
    kind = str(settings.get("rope_type", settings.get("type", "default")))
    if kind not in _SCALINGS:
        raise config.error(unknown("RoPE type", kind, _SCALINGS))
    settings.setdefault("rope_theta", config.number("rope_theta", theta))

    def setting(key: str) -> float:
        if key not in settings:
            raise config.error(f"RoPE type {kind!r} needs the setting {key!r}")
        if type(settings[key]) not in (int, float) or not settings[key] > 0:
            raise config.error(f"the RoPE setting {key} must be a positive number, not {settings[key]!r}")
        return float(settings[key])

    frequencies = _SCALINGS[kind](setting("rope_theta") ** -(np.arange(0, head_dim, 2) / head_dim), setting)
    # Models are trained on angles rounded to float32.
    angles = np.arange(positions, dtype=float32)[:, None] * frequencies.astype(float32)
    return np.hstack([np.cos(angles), np.sin(angles)])


def _settings(config: ModelConfig) -> dict[str, Any]:
    """Where a file has both forms, the older wins, as in transformers."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    settings = config.get(key, {})
    if not isinstance(settings, dict):
        raise config.error(f"{key} must be a mapping, not {settings!r}")
    if any(isinstance(value, dict) for value in settings.values()):
        raise config.error(f"{key} has settings for each layer type, which is not supported")
    return {name: value for name, value in settings.items() if value is not None}


def _llama3(frequencies: HostArray, setting: Callable[[str], float]) -> HostArray:
    """Slow waves are stretched by `factor`, fast ones are kept, and those between are blended."""
    turns = setting("original_max_position_embeddings") * frequencies / (2 * np.pi)
    low, high = setting("low_freq_factor"), setting("high_freq_factor")
    kept = np.clip((turns - low) / (high - low), 0, 1)
    scaled: HostArray = frequencies * (kept + (1 - kept) / setting("factor"))
    return scaled


_SCALINGS: dict[str, Callable[[HostArray, Callable[[str], float]], HostArray]] = {
    "default": lambda frequencies, setting: frequencies,
    "linear": lambda frequencies, setting: frequencies / setting("factor"),
    "llama3": _llama3,
}
