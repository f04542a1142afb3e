"""A checkpoint's `config.json`, read so that a missing or odd setting is named."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from cupyengine.errors import InputError
from cupyengine.models.folder import read_json


class ModelConfig:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "config.json"
        self._values = read_json(self.path, required=True)

    def get(self, key: str, default: Any = None) -> Any:
        """A setting that is null counts as absent."""
        value = self._values.get(key)
        return default if value is None else value

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < 1:
            raise self.error(f"{key} must be a positive integer, not {value!r}")
        return value

    def number(self, key: str, default: float) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not value > 0:
            raise self.error(f"{key} must be a positive number, not {value!r}")
        return float(value)

    def require(self, key: str, supported: Collection[Any]) -> None:
        """Refuses a setting that would change the result, unless it is absent or supported."""
        if (value := self.get(key)) is not None and value not in supported:
            raise self.error(
                f"{key} {value!r} is not supported; supported: {', '.join(map(repr, supported))}"
            )

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")

    def eos_ids(self) -> frozenset[int]:
        """Every end-of-sequence id, from here and from `generation_config.json`."""
        ids: list[Any] = []
        for values in (self._values, read_json(self.path.with_name("generation_config.json"))):
            value = values.get("eos_token_id")
            ids += value if isinstance(value, list) else [value]
        return frozenset(token for token in ids if type(token) is int)
