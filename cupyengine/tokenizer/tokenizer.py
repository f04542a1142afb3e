"""`tokenizer.json`, through tokenizers 0.x or 1.x."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cupyengine.errors import InputError


class Tokenizer:
    def __init__(self, path: Path) -> None:
        import tokenizers

        try:
            loaded: Any = tokenizers.Tokenizer.from_file(str(path))
            # A saved tokenizer may truncate or pad, which would alter prompts without a word.
            if hasattr(loaded, "compile"):
                loaded.truncation = loaded.padding = None
                loaded = loaded.compile()
            else:
                loaded.no_truncation()
                loaded.no_padding()
        except Exception as error:  # tokenizers 0.x raises plain Exception
            raise InputError(f"{path} cannot be read as a tokenizer: {error}") from None
        self._tokenizer = loaded
        self._size: int = loaded.get_vocab_size()
        self._anchor = self.encode("a", special_tokens=False)
        self._anchor_length = len(loaded.decode(self._anchor))
        self.pieces: dict[int, str] = {}
        """The text of each token seen so far that is whole characters by itself."""

    def encode(self, text: str, *, special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt has a lone surrogate at character {error.start}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=special_tokens).ids)

    def continuation(self, ids: Sequence[int], *, special_tokens: bool = False) -> str:
        """The text that `ids` add after other text. Some decoders drop a leading space otherwise."""
        known = [token for token in ids if token < self._size]  # a model's vocabulary may be padded
        text: str = self._tokenizer.decode(self._anchor + known, skip_special_tokens=not special_tokens)
        return text[self._anchor_length :]

    def spelling(self, token: int) -> str:
        """The token as the vocabulary writes it."""
        return str(self._tokenizer.id_to_token(token))


def load_tokenizer(folder: Path) -> Tokenizer | None:
    """None if the model has none. It then takes and gives token ids alone."""
    path = folder / "tokenizer.json"
    return Tokenizer(path) if path.exists() else None
