"""A text as a model's tokens, before the model itself is loaded."""

import io
from dataclasses import dataclass
from pathlib import Path

from cupyengine.config.options import Options
from cupyengine.errors import InputError
from cupyengine.io.text import read_text
from cupyengine.models.families import family_of
from cupyengine.models.loading.folder import find_model
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.tokenizer.tokenizer import Tokenizer, load_tokenizer

_MARGIN = 64  # tokens; a cut in the text changes only those next to it


def read_prose(path: Path) -> str:
    """With its line ends as `\\n`, whatever system saved it."""
    text = io.StringIO(read_text(path), newline=None).read()
    if not text.strip():
        raise InputError(f"{path} is empty")
    return text


@dataclass(frozen=True)
class Encoder:
    """A model's tokenizer, and the most tokens that its context holds."""

    tokenizer: Tokenizer
    longest: int
    limit: str
    """Names what sets `longest`."""

    @staticmethod
    def of(options: Options) -> "Encoder":
        if not options.model:
            raise InputError("model: this key is required; give a hub name or a folder")
        folder = find_model(options.model, weights=False, revision=options.revision)
        config = ModelConfig(folder)
        longest, key = family_of(config).allowed(config, options.max_model_len)
        if (tokenizer := load_tokenizer(folder)) is None:
            raise InputError(f"model {options.model!r} has no tokenizer.json, so it cannot read a text")
        if options.max_model_len and options.max_model_len <= longest:
            return Encoder(tokenizer, options.max_model_len, f"max_model_len is {options.max_model_len:,}")
        return Encoder(tokenizer, longest, f"the model's {key} is {longest:,}")

    def first(self, text: str, count: int) -> list[int]:
        """At most `count` tokens. Of a long text, only as much is encoded as they take."""
        characters = 4 * (count + _MARGIN)
        while True:
            tokens = self.tokenizer.encode(text[:characters])
            if len(tokens) >= count + _MARGIN or characters >= len(text):
                return tokens[:count]
            characters *= 2
