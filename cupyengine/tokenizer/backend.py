"""Builds the `tokenizers` object (0.x or 1.x) from `tokenizer.json` and the settings beside it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cupyengine.errors import InputError
from cupyengine.tokenizer.settings import AddedToken, TokenizerSettings

_BYTE_LEVEL_CLASSES = ("GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer")


def load_backend(path: Path, settings: TokenizerSettings) -> Any:
    import tokenizers

    added, special = settings.added_tokens(), settings.special_tokens()
    try:
        description = json.loads(path.read_bytes())
        # A saved tokenizer may truncate or pad, which would alter prompts without a word.
        description["truncation"] = description["padding"] = None
        _apply_prefix_space(description, settings)
        backend: Any = tokenizers.Tokenizer.from_str(json.dumps(description))
        new = _new_tokens(description.get("added_tokens") or [], added, special)
        backend.add_tokens([tokenizers.AddedToken(**token) for token in new])
        return backend.compile() if hasattr(backend, "compile") else backend
    except Exception as error:  # tokenizers 0.x raises plain Exception
        raise InputError(f"{path} cannot be read as a tokenizer: {error}") from None


def _new_tokens(
    saved: list[AddedToken], added: list[AddedToken], special: list[AddedToken]
) -> list[AddedToken]:
    """Those that `tokenizer.json` lacks or has with other flags, in the order in which they get ids."""
    known = {token["content"]: token for token in saved}
    new = {
        token["content"]: token
        for token in added
        if not token.items() <= known.get(token["content"], {}).items()
    }
    for token in special:
        if (text := token["content"]) in new or text not in known:
            new[text] = token | new.get(text, {}) | {"special": True}
    return list(new.values())


def _apply_prefix_space(description: dict[str, Any], settings: TokenizerSettings) -> None:
    """Where a text gets a leading space. `add_prefix_space` and `legacy` overrule `tokenizer.json`."""
    wanted = settings.values.get("add_prefix_space")
    byte_level = [step for step in _steps(description.get("pre_tokenizer")) if step["type"] == "ByteLevel"]
    if settings.tokenizer_class in _BYTE_LEVEL_CLASSES and wanted is not None:
        for step in byte_level:
            step["add_prefix_space"] = bool(wanted)
    elif settings.tokenizer_class == "LlamaTokenizer" and not byte_level:
        # SentencePiece's own rule puts a space after every special token too, which is now called legacy.
        scheme = "never" if wanted is False else "always" if settings.values.get("legacy") else "first"
        description["normalizer"] = None
        description["pre_tokenizer"] = {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": scheme,
            "split": False,
        }
        if wanted is False:
            steps = [step for step in _steps(description.get("decoder")) if step["type"] != "Strip"]
            description["decoder"] = {"type": "Sequence", "decoders": steps}


def _steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """The parts of a pre-tokenizer or a decoder."""
    if component and component["type"] == "Sequence":
        for inner in component.get("pretokenizers") or component.get("decoders") or ():
            yield from _steps(inner)
    elif component:
        yield component
