"""Prompts from a config or from a file. Their text is never altered."""

from pathlib import Path
from typing import Any

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.errors import InputError, shorten
from cupyengine.io.json_lines import read_json_lines
from cupyengine.io.table import plain_name, read_table
from cupyengine.io.text import read_lines

SUFFIXES = (".txt", ".jsonl", ".csv", ".tsv")
_FORMS = {"prompt": str, "prompt_token_ids": list, "messages": list}
_KEYS = {plain_name(key): key for key in (*_FORMS, *SamplingParams.model_fields)}


def read_prompts(path: Path) -> list[Any]:
    """A line each from `.txt`, a value each from `.jsonl`, or the `prompt` column of a table."""
    suffix = path.suffix.lower()
    if suffix == ".txt":
        prompts: list[Any] = [line for _, line in read_lines(path)]
    elif suffix in (".csv", ".tsv"):
        prompts = [cells[0] for _, cells in read_table(path, ["prompt"])]
    else:
        prompts = [_from_row(f"{path}:{number}", value) for number, value in read_json_lines(path)]
    if not prompts:
        raise InputError(f"{path} has no prompts")
    return prompts


def is_prompt(value: Any) -> bool:
    """Text, a list of token ids, or a mapping with exactly one of the keys in _FORMS."""
    if isinstance(value, dict) and isinstance(ids := value.get("prompt_token_ids"), list):
        return len(value) == 1 and is_prompt(ids)
    if isinstance(value, dict):
        return len(value) == 1 and all(isinstance(item, _FORMS.get(key, ())) for key, item in value.items())
    return isinstance(value, str) or (isinstance(value, list) and all(type(item) is int for item in value))


def _from_row(where: str, value: Any) -> Any:
    """Keys that mean nothing to us, such as an id, are passed over."""
    prompt = value
    if isinstance(value, dict):
        known = [(_KEYS[plain_name(key)], item) for key, item in value.items() if plain_name(key) in _KEYS]
        if sampling := [key for key, _ in known if key not in _FORMS]:
            raise InputError(
                f"{where}: {sampling[0]} cannot be set by row; put it under `sampling` in the config"
            )
        known = [(key, item) for key, item in known if item is not None]
        prompt = dict(known) if len(known) == 1 else None
    if not is_prompt(prompt):
        raise InputError(
            f"{where}: a row must be text, token ids, or an object with one of prompt (text), "
            f"prompt_token_ids (integers) and messages, not {shorten(value)}"
        )
    return prompt["prompt"] if isinstance(prompt, dict) and "prompt" in prompt else prompt
