"""What the tiny model should say: transformers' tokens, decoded by the tokenizers library itself."""

import functools

import tokenizers

from tests.tiny import FIXTURES, expected_rows

ROWS = expected_rows()
GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True}


@functools.cache
def tokenizer():
    loaded = tokenizers.Tokenizer.from_file(str(FIXTURES / "llama" / "tokenizer.json"))
    return loaded.compile() if hasattr(loaded, "compile") else loaded


def text_of(token_ids):
    return tokenizer().decode(token_ids, skip_special_tokens=True)
