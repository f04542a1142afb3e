"""Small engines on the tiny checkpoints, and transformers' answers for them."""

import json
from pathlib import Path

from cupyengine import LLM, SamplingParams

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {
    "device": "cpu",
    "dtype": "float32",
    "num_blocks": 64,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 64,
}


def tiny_llm(name="llama", **options):
    return LLM(FIXTURES / name, **SMALL | options)


def expected_rows(name="llama"):
    return json.loads((FIXTURES / name / "expected.json").read_text())["rows"]


def greedy(max_tokens=12, **params):
    return SamplingParams(max_tokens=max_tokens, **{"temperature": 0, "ignore_eos": True} | params)


def tokens_of(outputs):
    return [output.outputs[0].token_ids for output in outputs]


def blocks_in_use(llm):
    return llm._engine.scheduler.allocator.usage().used


def decode_graphs(llm):
    """The batch sizes that have been captured."""
    return sorted(shape.seqs for shape in llm._loaded.runner.graphs.captured if not shape.tokens)
