"""The files beside tokenizer.json. The expected pieces are those of transformers 5.27's AutoTokenizer."""

import json

import pytest

from cupyengine.errors import InputError
from cupyengine.tokenizer.tokenizer import load_tokenizer
from tests.tiny import FIXTURES
from tests.toy import PIECES, write_files

LLAMA = {"tokenizer_class": "LlamaTokenizer"}
NEW = len(PIECES)
BYTE_LEVEL = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())


def listed(number, content, **flags):
    return {"added_tokens_decoder": {number: {"content": content, "normalized": False} | flags}}


CASES = {
    "tokenizer.json alone": ({}, {}, "go</s>up", ["▁go", "</s>", "▁up"]),
    "not legacy": (LLAMA | {"legacy": False}, {}, "go</s>\nup", ["▁go", "</s>", "<0x0A>", "up"]),
    "not legacy by default": (
        {"tokenizer_class": "LlamaTokenizerFast"},
        {},
        "go</s>up",
        ["▁go", "</s>", "up"],
    ),
    "legacy": (LLAMA | {"legacy": True}, {}, "go</s>up", ["▁go", "</s>", "▁up"]),
    "no prefix space": (LLAMA | {"add_prefix_space": False}, {}, "go up", ["go", "▁up"]),
    "Phi-3 keeps its own": (
        LLAMA,
        {"config": {"model_type": "phi3", "pad_token_id": 0}},
        "go</s>up",
        ["▁go", "</s>", "▁up"],
    ),
    "add_bos_token is ignored": (LLAMA | {"add_bos_token": False}, {}, "go", ["▁go"]),
    "added in the settings": (listed(NEW, "<think>"), {}, "<think>", [NEW]),
    "flags from the settings": (
        LLAMA | listed(4, "<|end|>", rstrip=True, special=True),
        {},
        "<|end|>\n go",
        ["<|end|>", "go"],
    ),
    "a named token is added": ({"pad_token": "<pad>"}, {}, "<pad>", [NEW]),
    "so is an additional one": ({"additional_special_tokens": ["<x>", "<y>"]}, {}, "<y><x>", [NEW + 1, NEW]),
    "so is a model's own": ({"extra_special_tokens": {"tool_token": "<t>"}}, {}, "<t>", [NEW]),
    "a named token is kept whole": (LLAMA | {"sep_token": "go"}, {}, "a go", ["▁", "a", "▁", "go"]),
    "the older map": (
        {},
        {"special_tokens_map": {"pad_token": {"content": "<pad>", "normalized": False}}},
        "<pad>",
        [NEW],
    ),
    "the older list": (LLAMA, {"added_tokens": {"<b>": NEW + 1, "<a>": NEW}}, "<a><b>", [NEW, NEW + 1]),
    "the older map is outdated": (
        listed(2, "</s>", special=True),
        {"special_tokens_map": {"pad_token": "gogo"}},
        "gogo",
        ["▁go", "go"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_text_gets_the_tokens_that_transformers_gives_it(tmp_path, case):
    settings, files, text, expected = CASES[case]
    ids = load_tokenizer(write_files(tmp_path, settings, **files)).encode(text)
    assert [PIECES[token] if token < NEW else token for token in ids] == ["<s>", *expected]


@pytest.mark.parametrize(
    ("settings", "decoded"),
    [(LLAMA, "the cache"), ({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}, " the cache")],
)
def test_a_byte_level_vocabulary(tmp_path, settings, decoded):
    """DeepSeek's distilled models name Llama's class, and have a vocabulary of Llama 3's kind."""
    tokenizer = load_tokenizer(write_files(tmp_path, settings, tokenizer=BYTE_LEVEL))
    assert tokenizer.decode(tokenizer.encode("the cache")) == decoded


def test_only_special_tokens_are_left_out_of_the_text(tmp_path):
    tokenizer = load_tokenizer(write_files(tmp_path, listed(NEW, "<think>") | {"pad_token": "<pad>"}))
    assert tokenizer.decode([NEW, NEW + 1]) == "<think>"
    assert tokenizer.decode([NEW, NEW + 1], special_tokens=True) == "<think><pad>"


@pytest.mark.parametrize("settings", [{"added_tokens_decoder": ["a"]}, {"eos_token": {"id": 2}}])
def test_settings_that_make_no_sense_are_named(tmp_path, settings):
    with pytest.raises(InputError, match=r"must be listed by id|a token with no text"):
        load_tokenizer(write_files(tmp_path, settings))
