"""The files beside `tokenizer.json`, merged as transformers merges them."""

from pathlib import Path
from typing import Any

from cupyengine.errors import InputError, shorten
from cupyengine.io.json_file import read_json

AddedToken = dict[str, Any]
"""`content`, and any of the flags below."""

_FLAGS = ("lstrip", "normalized", "rstrip", "single_word", "special")
_LISTS = ("additional_special_tokens", "extra_special_tokens")

_END_OF_TEXT = dict.fromkeys(("eos_token", "unk_token"), "<|endoftext|>")
_CLASS_DEFAULTS = {
    "GemmaTokenizer": {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "pad", "unk")},
    "GPT2Tokenizer": _END_OF_TEXT | {"bos_token": "<|endoftext|>"},
    "GPTNeoXTokenizer": _END_OF_TEXT | {"bos_token": "<|endoftext|>", "pad_token": "<|padding|>"},
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "Qwen2Tokenizer": _END_OF_TEXT | {"pad_token": "<|endoftext|>"},
}
_CLASS_OF_MODEL = {
    "gemma3_text": "GemmaTokenizer",
    "gpt2": "GPT2Tokenizer",
    "gpt_neox": "GPTNeoXTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
}
_CLASS_NOT_TRUSTED = ("mistral", "phi3")  # they name Llama's, and their own `tokenizer.json` is the right one


class TokenizerSettings:
    """Owns what `tokenizer_config.json`, `special_tokens_map.json` and `added_tokens.json` say."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        values, model = read_json(folder / "tokenizer_config.json"), read_json(folder / "config.json")
        model_type = str(model.get("model_type"))
        named = (
            values.get("tokenizer_class") or model.get("tokenizer_class") or _CLASS_OF_MODEL.get(model_type)
        )
        self.tokenizer_class = "" if model_type in _CLASS_NOT_TRUSTED else str(named).removesuffix("Fast")
        """The transformers class whose rules apply."""
        if "added_tokens_decoder" not in values:  # an older checkpoint, where these two files still count
            values |= read_json(folder / "special_tokens_map.json")
            values["added_tokens_decoder"] = {
                token: {"content": text} for text, token in read_json(folder / "added_tokens.json").items()
            }
        self.values: dict[str, Any] = _CLASS_DEFAULTS.get(self.tokenizer_class, {}) | values
        if isinstance(extra := self.values.get("extra_special_tokens"), dict):
            self.values |= extra

    @property
    def named_tokens(self) -> dict[str, str]:
        """The text of `bos_token`, `eos_token` and the like."""
        return {name: token["content"] for name, token in self._named().items()}

    def special_tokens(self) -> list[AddedToken]:
        """Each must be matched whole in a prompt, even if the vocabulary does not mark it."""
        lists = [self.values[key] for key in _LISTS if isinstance(self.values.get(key), list)]
        tokens = [*self._named().values(), *(self._token(token) for tokens in lists for token in tokens)]
        return [{"normalized": False} | token | {"special": True} for token in tokens]

    def added_tokens(self) -> list[AddedToken]:
        """In the order of their ids. Their flags replace those in `tokenizer.json`."""
        listed = self.values["added_tokens_decoder"] or {}
        if not isinstance(listed, dict) or not all(str(token).isdecimal() for token in listed):
            raise InputError(f"{self._folder}: the added tokens must be listed by id, not {shorten(listed)}")
        return [self._token(listed[token]) for token in sorted(listed, key=int)]

    def chat_template(self) -> str | None:
        file = self._folder / "chat_template.jinja"
        source = file.read_text(encoding="utf-8") if file.exists() else self.values.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}
        return source.get("default") if isinstance(source, dict) else source

    def _named(self) -> dict[str, AddedToken]:
        return {
            name: self._token(token)
            for name, token in self.values.items()
            if name.endswith("_token") and token and isinstance(token, dict | str)
        }

    def _token(self, saved: Any) -> AddedToken:
        token = saved if isinstance(saved, dict) else {"content": saved}
        if not isinstance(token.get("content"), str):
            raise InputError(
                f"{self._folder}: the tokenizer's settings have a token with no text: {shorten(saved)}"
            )
        return {key: token[key] for key in ("content", *_FLAGS) if token.get(key) is not None}
