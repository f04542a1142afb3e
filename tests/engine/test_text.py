"""Streamed text and stop strings."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cupyengine.tokenizer.detokenizer import IncrementalDetokenizer
from cupyengine.tokenizer.tokenizer import Tokenizer
from tests.tiny import FIXTURES, expected_rows, greedy, tiny_llm

BYTE_LEVEL = Tokenizer(FIXTURES / "llama" / "tokenizer.json")


def stream(text, stops=(), tokenizer=BYTE_LEVEL):
    """The pieces, and whether a stop string ended them."""
    out = IncrementalDetokenizer(tokenizer, list(stops))
    stopped = any(out.push(token) for token in tokenizer.encode(text, special_tokens=False))
    out.flush()
    return out.pieces, stopped


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    """As Llama 2's: a mark for each space, a leading space dropped, and bytes for rare characters."""
    vocab = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a"]
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    description = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {token: index for index, token in enumerate(vocab)},
            "merges": [["▁", "a"]],
        },
    }
    path = tmp_path_factory.mktemp("sentencepiece") / "tokenizer.json"
    path.write_text(json.dumps(description))
    return Tokenizer(path)


def test_characters_split_over_tokens_come_out_whole():
    text = "a 🙂 と日本語 é🙂"
    pieces, _ = stream(text)
    assert len(pieces) > len(text)
    assert "".join(pieces) == text


def test_spaces_and_byte_tokens_of_a_sentencepiece_model(sentencepiece):
    assert "".join(stream("a b🙂 a日 ab", tokenizer=sentencepiece)[0]) == " a b🙂 a日 ab"


@pytest.mark.parametrize(
    ("stops", "expected", "stopped"),
    [
        (["of Fr"], "The capital ", True),  # spans tokens
        (["c"], "The ", True),  # ends inside one
        (["🙂"], "The capital of France is ", True),
        (["capital of Spain", "🙂 for"], "The capital of France is 🙂 fo", False),  # held, then flushed
        (["capital of France", "of"], "The capital ", True),  # the one that is complete first
    ],
)
def test_no_part_of_a_stop_string_is_emitted(stops, expected, stopped):
    pieces, was_stopped = stream("The capital of France is 🙂 fo", stops)
    assert ("".join(pieces), was_stopped) == (expected, stopped)


@settings(max_examples=150)
@given(st.text("ab é🙂", max_size=14), st.text("ab é🙂", min_size=1, max_size=3))
def test_the_text_ends_at_the_first_stop_string(text, stop):
    pieces, stopped = stream(text, [stop])
    assert ("".join(pieces), stopped) == (text.partition(stop)[0], stop in text)


def test_a_stop_string_ends_a_request():
    llm, row = tiny_llm(), expected_rows()[4]
    whole = llm.generate(row["prompt"], greedy())[0].outputs[0]
    assert whole.text == BYTE_LEVEL.continuation(row["output"])
    stop = BYTE_LEVEL.continuation(row["output"][3:4])
    stopped = llm.generate(row["prompt"], greedy(stop=stop))[0].outputs[0]
    assert (stopped.text, stopped.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert stopped.token_ids == row["output"][:4]
