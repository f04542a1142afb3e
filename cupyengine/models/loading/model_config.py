"""A checkpoint's `config.json`, read so that a missing or odd setting is named."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from cupyengine.errors import InputError, shorten
from cupyengine.io.json_file import read_json

_NULL_IS_A_VALUE = ("num_key_value_heads", "sliding_window")  # as many as there are heads; no window


class ModelConfig:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "config.json"
        self._values = read_json(self.path, required=True)
        self._inside = ""

    def with_defaults(self, **defaults: Any) -> "ModelConfig":
        """A copy that has a family's own defaults for the settings that the file leaves out."""
        filled = copy.copy(self)
        filled._values = self._values | {
            key: self._values.get(key, value) if key in _NULL_IS_A_VALUE else self.get(key, value)
            for key, value in defaults.items()
        }
        return filled

    def section(self, key: str) -> "ModelConfig":
        """The settings under `key`, which messages then name."""
        section = copy.copy(self)
        section._values = self.mapping(key)
        section._inside = f"{self._inside}{key}: "
        return section

    def get(self, key: str, default: Any = None) -> Any:
        """A setting that is null counts as absent."""
        value = self._values.get(key)
        return default if value is None else value

    def states(self, key: str) -> bool:
        """Whether the file has this key, for the few settings where null and absent differ."""
        return key in self._values

    def size(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < least:
            wanted = "a positive integer" if least == 1 else f"an integer of {least} or more"
            raise self.error(f"{key} must be {wanted}, not {value!r}")
        return value

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key, default)
        if type(value) is not bool:
            raise self.error(f"{key} must be true or false, not {value!r}")
        return value

    def number(self, key: str, default: float) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not value > 0:
            raise self.error(f"{key} must be a positive number, not {value!r}")
        return float(value)

    def mapping(self, key: str) -> dict[str, Any]:
        value = self.get(key, {})
        if not isinstance(value, dict):
            raise self.error(f"{key} must be a mapping, not {value!r}")
        return value

    def require(self, key: str, supported: Collection[Any]) -> None:
        """Refuses a setting that would change the result, unless it is absent or supported."""
        if (value := self.get(key)) is not None and value not in supported:
            raise self.error(
                f"{key} {value!r} is not supported; supported: {', '.join(map(repr, supported))}"
            )

    def word(self, key: str, supported: Sequence[str], default: str | None = None) -> str:
        """One of `supported`, in any letter case."""
        value = self.get(key, default)
        if not isinstance(value, str) or value.lower() not in supported:
            problem = "is missing" if value is None else f"{shorten(value)} is not supported"
            raise self.error(f"{key} {problem}; supported: {', '.join(supported)}")
        return value.lower()

    def layer_types(self, supported: Sequence[str]) -> list[str] | None:
        """The type of each layer, if the file lists them."""
        if (types := self.get("layer_types")) is None:
            return None
        if not isinstance(types, list) or len(types) != self.size("num_hidden_layers"):
            raise self.error(f"layer_types must list all {self.size('num_hidden_layers')} layers")
        if others := [kind for kind in types if kind not in supported]:
            raise self.error(f"layer_types has {others[0]!r}; supported here: {', '.join(supported)}")
        return types

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {self._inside}{problem}")

    def eos_ids(self) -> frozenset[int]:
        """Every end-of-sequence id, from here and from `generation_config.json`."""
        ids: list[Any] = []
        for values in (self._values, read_json(self.path.with_name("generation_config.json"))):
            value = values.get("eos_token_id")
            ids += value if isinstance(value, list) else [value]
        return frozenset(token for token in ids if type(token) is int)
