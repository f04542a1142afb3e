"""A checkpoint whose output a test dictates, with a SentencePiece vocabulary as Llama 2 has one."""

import json
import string

import numpy as np
from safetensors.numpy import load_file, save_file

from tests.tiny import FIXTURES

SPECIAL = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>"]
MERGES = [("g", "o"), ("u", "p"), ("▁", "go"), ("▁", "up")]
PIECES = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.ascii_lowercase]
PIECES += ["".join(pair) for pair in MERGES]
ID = {piece: number for number, piece in enumerate(PIECES)}

_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
_TEXT = {"Sequence": {"id": "A", "type_id": 0}}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [{"id": ID[piece], "content": piece, "special": True} | _FLAGS for piece in SPECIAL],
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    },
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, _TEXT],
        "pair": [_TEXT, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [ID["<s>"]], "tokens": ["<s>"]}},
    },
    "decoder": {
        "type": "Sequence",
        "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ],
    },
    "model": {"type": "BPE", "unk_token": "<unk>", "byte_fallback": True, "vocab": ID, "merges": MERGES},
}


def write_files(folder, settings=None, **files):
    """All but the weights. `settings` go in tokenizer_config.json, and each of `files` updates NAME.json."""
    contents = {
        "config": json.loads((FIXTURES / "llama" / "config.json").read_text())
        | {"bos_token_id": ID["<s>"], "eos_token_id": ID["</s>"], "tie_word_embeddings": False},
        "tokenizer": TOKENIZER,
        "tokenizer_config": {"bos_token": "<s>", "eos_token": "</s>"} | (settings or {}),
    }
    folder.mkdir(exist_ok=True)
    for name in contents.keys() | files.keys():
        (folder / f"{name}.json").write_text(json.dumps(contents.get(name, {}) | files.get(name, {})))
    return folder


def toy_model(folder, chain=("▁go", "▁up", "</s>"), settings=None, **files):
    """
    After each piece of `chain`, the next has a logit of 20 and all others 0. The layers add nothing.
    The shapes are the Llama fixture's, so no further kernel is compiled.
    """
    tensors = load_file(FIXTURES / "llama" / "model.safetensors")
    tensors = {name: np.full_like(tensor, "norm" in name) for name, tensor in tensors.items()}
    embeddings = tensors["model.embed_tokens.weight"]
    head, hidden = np.zeros_like(embeddings), embeddings.shape[1]
    embeddings[:, 0] = 1
    for axis, piece in enumerate(chain[:-1], start=1):
        embeddings[ID[piece]] = np.arange(hidden) == axis
        head[ID[chain[axis]], axis] = 20 / hidden**0.5  # the norm scales a unit vector by the root
    save_file(
        tensors | {"lm_head.weight": head}, write_files(folder, settings, **files) / "model.safetensors"
    )
    return folder
