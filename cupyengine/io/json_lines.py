"""JSON Lines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cupyengine.errors import InputError
from cupyengine.io.text import read_lines


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value with its line number."""
    decode = json.JSONDecoder(object_pairs_hook=_once_each).decode
    for number, line in read_lines(path):
        try:
            value = decode(line.lstrip("\ufeff"))  # files joined with `cat` have marks inside
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise InputError(f"{path}:{number}: each line must be one JSON value ({problem})") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{number}: {error}") from None
        yield number, value


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is given twice; remove one")
            seen.add(key)
    return values
