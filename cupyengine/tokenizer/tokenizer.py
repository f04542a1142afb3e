"""Text to token ids and back, as the engine needs it."""

import functools
from collections.abc import Sequence
from pathlib import Path

from cupyengine.errors import InputError
from cupyengine.tokenizer.backend import load_backend
from cupyengine.tokenizer.settings import TokenizerSettings


class Tokenizer:
    """Owns the `tokenizers` object, and remembers the text of the tokens that it has decoded."""

    def __init__(self, path: Path) -> None:
        self.settings = TokenizerSettings(path.parent)
        self.backend = load_backend(path, self.settings)
        self.size: int = self.backend.get_vocab_size()
        self._anchor = self.encode("a", special_tokens=False)
        self._anchor_length = len(self.backend.decode(self._anchor))
        self.pieces: dict[bool, dict[int, str]] = {False: {}, True: {}}
        """Without and with special tokens: the text of each token so far that is whole characters."""

    def encode(self, text: str, *, special_tokens: bool = True) -> list[int]:
        """With `special_tokens`, it adds those that begin or end a text, such as BOS."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt has a lone surrogate at character {error.start}") from None
        return list(self.backend.encode(text, add_special_tokens=special_tokens).ids)

    def decode(self, ids: Sequence[int], *, special_tokens: bool = False) -> str:
        known = [token for token in ids if token < self.size]  # a model's vocabulary may be padded
        return str(self.backend.decode(known, skip_special_tokens=not special_tokens))

    def continuation(self, ids: Sequence[int], *, special_tokens: bool = False) -> str:
        """The text that `ids` add after other text. Some decoders drop a leading space otherwise."""
        return self.decode([*self._anchor, *ids], special_tokens=special_tokens)[self._anchor_length :]

    def spelling(self, token: int) -> str:
        """The token as the vocabulary writes it."""
        return str(self.backend.id_to_token(token))

    def named_id(self, name: str) -> int | None:
        """The id of `eos_token`, or of another that the settings name."""
        text = self.settings.named_tokens.get(name)
        return None if text is None else int(self.backend.token_to_id(text))

    @functools.cached_property
    def special_ids(self) -> dict[str, int]:
        """The tokens that are left out of the text, unless `skip_special_tokens` is off."""
        backend = self.backend
        added = (
            backend.added_tokens if hasattr(backend, "added_tokens") else backend.get_added_tokens_decoder()
        )
        return {token.content: number for number, token in added.items() if token.special}


def load_tokenizer(folder: Path) -> Tokenizer | None:
    """None if the model has none. It then takes and gives token ids alone."""
    path = folder / "tokenizer.json"
    return Tokenizer(path) if path.exists() else None
