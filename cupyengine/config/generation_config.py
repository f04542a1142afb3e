"""The sampling defaults that a checkpoint suggests in its `generation_config.json`."""

import logging
from pathlib import Path
from typing import Any

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.errors import OptionError
from cupyengine.io.json_file import read_json

# The keys that vLLM takes, with our names for them. Like vLLM, we do not look at `do_sample`.
_KEYS = {key: key for key in ("repetition_penalty", "temperature", "top_k", "top_p", "min_p")}
_KEYS["max_new_tokens"] = "max_tokens"


def sampling_defaults(folder: Path) -> dict[str, Any]:
    """Keywords of SamplingParams, for those values that differ from its own defaults."""
    path, defaults = folder / "generation_config.json", {}
    for key, value in read_json(path).items():
        if key in _KEYS and value is not None:
            try:
                defaults[_KEYS[key]] = getattr(SamplingParams(**{_KEYS[key]: value}), _KEYS[key])
            except OptionError as error:  # the model still serves those who give their own values
                logging.getLogger("cupyengine").warning(
                    "%s: %s is not used: it %s.", path, key, error.problem
                )
    usual = SamplingParams().model_dump(exclude={"max_tokens"})  # a chat's own default for that is no limit
    return {key: value for key, value in defaults.items() if value != usual.get(key)}


def describe(sampling: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in sampling.items())
