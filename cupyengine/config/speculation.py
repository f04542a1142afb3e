"""The key `speculative_config`, spelt as in vLLM. Its other keys are the drafter's options."""

from typing import Annotated, Any

from pydantic import Field

from cupyengine.config.schema import Count, Schema
from cupyengine.config.vllm_keywords import SPECULATION, require_neutral
from cupyengine.errors import OptionError, shorten
from cupyengine.registry.choice import Wanted

DraftsPerSeq = Annotated[Count, Field(le=15)]
"""With the sequence's own token, they are at most the 16 rows of a decode tile."""

_NGRAM = ("ngram", "[ngram]")  # vLLM takes either, under `method` or under `model`


class _Keys(Schema):
    method: str
    num_speculative_tokens: DraftsPerSeq = 4


def speculative_config(value: Any) -> dict[str, Any] | None:
    """The value with its defaults filled in. A drafter's name alone stands for `{method: NAME}`."""
    if value is None or value == {}:
        return None
    given = {"method": value} if isinstance(value, str) else value
    if not isinstance(given, dict) or not all(isinstance(key, str) for key in given):
        raise ValueError(f"must be a mapping such as {{method: ngram}}, not {shorten(value)}")
    if "name" in given:
        raise OptionError(("name",), "here a drafter's name goes under `method`")
    given = _from_vllm(given)
    keys = _Keys(**{key: given[key] for key in _Keys.model_fields if key in given})
    return given | keys.model_dump()


def _from_vllm(given: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that ask for nothing. Under any other `method`, `model` is the drafter's option."""
    for key in given.keys() & SPECULATION.keys():
        require_neutral(key, given[key], SPECULATION)
    given = {
        key: value
        for key, value in given.items()
        if key not in SPECULATION and not (value is None and key in ("model", *_Keys.model_fields))
    }
    if given.get("method", given.get("model")) in _NGRAM and given.get("model", "ngram") in _NGRAM:
        return {key: value for key, value in given.items() if key != "model"} | {"method": "ngram"}
    if "model" in given and given.get("method", "draft_model") in ("draft_model", *_NGRAM):
        raise OptionError(("model",), "a draft model is not supported; `method: ngram` needs none")
    return given


def drafter_of(config: dict[str, Any]) -> Wanted:
    return {"name": config["method"], **{key: config[key] for key in config if key not in _Keys.model_fields}}
