"""`text_offset` indexes the text, whatever the tokenizer does to it."""

import pytest

from cupyengine.serve.http.token_names import OutputOffsets, TokenNames, prompt_offsets
from cupyengine.tokenizer.tokenizer import load_tokenizer
from tests.toy import ID, TOKENIZER, write_files

LLAMA = {"tokenizer_class": "LlamaTokenizer"}
STRIPS = LLAMA | {
    "added_tokens_decoder": {4: {"content": "<|end|>", "rstrip": True, "special": True, "normalized": False}}
}
NFKC = {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, TOKENIZER["normalizer"]]}}


@pytest.mark.parametrize(
    ("text", "settings", "changes", "offsets"),
    [
        ("go up", {}, {}, [0, 0, 2]),  # BOS and the first space are not in the text
        ("<|start|>go</s>", {}, {}, [0, 0, 9, 11]),
        ("<s>go", LLAMA, {}, [0, 0, 3]),
        ("go€ up", {}, {}, [0, 0, 2, 2, 2, 3]),
        ("<|end|>\n go up", STRIPS, {}, [0, 0, 9, 11]),
        ("\ufb01 go up", {}, NFKC, [0, 0, 0, 0, 1, 4]),  # the ligature becomes two letters
    ],
)
def test_a_prompts_tokens(tmp_path, text, settings, changes, offsets):
    tokenizer = load_tokenizer(write_files(tmp_path, settings, tokenizer=changes))
    assert list(prompt_offsets(text, tokenizer.encode(text), TokenNames(tokenizer))) == offsets


@pytest.mark.parametrize(("special", "offsets"), [(False, [5, 8, 8, 9, 10]), (True, [5, 8, 11, 12, 13])])
def test_an_outputs_tokens_after_a_byte_that_is_no_character(tmp_path, special, offsets):
    placed = OutputOffsets(TokenNames(load_tokenizer(write_files(tmp_path))), 5, special)
    assert [placed.place(ID[piece]) for piece in ("▁go", "<s>", "<0xE2>", "a", "b")] == offsets
