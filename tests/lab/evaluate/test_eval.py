"""
`eval`. The figures for the tiny Llama are those of transformers in float32 on the first 60 tokens of
story.txt, and for `two_keys` with a mask under which each query from position 20 on sees the last two keys.
For `sinks`, every query sees the first 2 keys and the last 8.
"""

import json
import pydoc_data.topics
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import yaml

from cupyengine.config.options import Options
from cupyengine.lab.evaluate import needle
from cupyengine.lab.evaluate.perplexity import exact_options, measure_quality
from cupyengine.lab.evaluate.texts import Encoder
from cupyengine.runs.eval_config import NeedleConfig
from tests.hub_models import SMOLLM2, needs_smollm2
from tests.tiny import FIXTURES, SMALL

HERE = Path(__file__).parent
STORY = (HERE / "story.txt").read_text()
PERPLEXITY = 659.6151
TWO_KEYS = {"perplexity": 697.6623, "kl": 0.871275, "top1": 21 / 59, "tokens": 59}
SINKS = {"perplexity": 827.3759, "kl": 0.780546, "top1": 16 / 59, "tokens": 59}


@pytest.fixture
def evaluate(cli):
    def run(*arguments, **keys):
        config = {"model": str(FIXTURES / "llama"), **SMALL, "plugins": [str(HERE / "faulty.py")]}
        config |= {"eval": {"text": "story.txt", "tokens": 60, "prefill": 20}} | keys
        Path("eval.yaml").write_text(yaml.safe_dump(config))
        return cli("eval", "eval.yaml", "--stats", "rows.jsonl", "--overwrite", *arguments)

    Path("story.txt").write_text(STORY)
    return run


def rows():
    return [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]


def test_any_prefill_gives_the_perplexity_of_transformers(evaluate):
    prefills = [0, 1, 2, 17, 58, 59, 60, 500]
    ran = evaluate(attention="reference", max_num_batched_tokens=16, matrix={"eval.prefill": prefills})
    ran.expect(0, "59, 42 of them by decode steps", "No decode step ran")
    assert [row["options"]["eval"]["prefill"] for row in rows()] == prefills
    for row in rows():
        quality = row["quality"]
        assert quality.pop("kl") < 1e-6
        assert quality == {"perplexity": pytest.approx(PERPLEXITY, rel=1e-4), "top1": 1, "tokens": 59}


def test_a_decode_variant_that_keeps_two_keys_shows_its_loss(evaluate):
    evaluate("--set", "matrix.attention.decode=[auto, two_keys]").expect(0, "exact model 659.6", "+5.77%")
    exact, lossy = rows()
    assert exact["quality"]["perplexity"] == pytest.approx(PERPLEXITY, rel=1e-4)
    assert lossy["quality"] == pytest.approx(TWO_KEYS, rel=1e-4)
    assert lossy["options"]["attention"]["decode"] == "two_keys"


@pytest.mark.slow
def test_decode_steps_are_the_engines_graphs(evaluate):
    evaluate(dtype="bfloat16", linear="skinny").expect(0)
    (row,) = rows()
    assert row["graph_replays"] == row["steps"] == 40
    assert 0 < row["quality"]["kl"] < 0.01


def test_a_model_with_convolutions(evaluate):
    shutil.copytree(FIXTURES / "lfm2", "lfm2")
    shutil.copy(FIXTURES / "llama/tokenizer.json", "lfm2")
    evaluate(model="lfm2", conv="reference", matrix={"eval.prefill": [3, 59]}).expect(0)
    stepped, whole = (row["quality"] for row in rows())
    assert stepped["perplexity"] == pytest.approx(whole["perplexity"], rel=1e-4)
    assert stepped["kl"] < 1e-6


def test_the_exact_model_keeps_only_the_keys_that_say_which_model_it_is():
    model = {"model": "m", "dtype": "float16", "device": "cpu", "load_format": "dummy", "seed": 3}
    others = {"attention": "naive", "ops": {"norm": "reference"}, "allocator": "paged", "block_size": 5}
    assert exact_options(Options(**model, **others)) == Options(**model)


def test_a_run_whose_logits_are_not_finite_fails_and_the_others_go_on(evaluate):
    ran = evaluate(matrix={"attention": ["overflows", "auto"]})
    ran.expect(1, "the logits at position 30 are not finite", "this is the exact model")
    assert len(rows()) == 1


@pytest.mark.parametrize("prefill", [8, 500], ids=["decode", "prefill"])
def test_memory_does_not_grow_with_the_text(tmp_path, registry, prefill):
    config = json.loads((FIXTURES / "llama/config.json").read_text()) | {"vocab_size": 40_000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = Options(model=tmp_path, load_format="dummy", allocator="paged", **SMALL)
    peaks = []
    for length in (20, 20, 220):  # the first also loads modules and kernels
        tracemalloc.start()
        measure_quality(options, registry, list(range(length)), prefill)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2**20  # the further logits alone are 32 MB


def test_only_the_start_of_a_long_text_is_encoded(monkeypatch):
    encoder = Encoder.of(Options(model=FIXTURES / "llama"))
    encode, sizes = encoder.tokenizer.encode, []
    monkeypatch.setattr(encoder.tokenizer, "encode", lambda text: sizes.append(len(text)) or encode(text))
    assert encoder.first(STORY * 10_000, 400) == encode(STORY * 10)[:400]
    assert sum(sizes) < 10_000


@pytest.mark.parametrize(
    "saved",
    [STORY.replace("\n", "\r\n").encode("utf-8-sig"), STORY.replace("\n", "\r").encode("utf-16")],
    ids=["crlf", "utf-16"],
)
def test_a_text_scores_the_same_however_it_was_saved(evaluate, saved):
    Path("other.txt").write_bytes(saved)
    ran = evaluate(eval={"tokens": 200, "prefill": 170}, matrix={"eval.text": ["story.txt", "other.txt"]})
    ran.expect(0, "story.txt has only 179 tokens")
    assert rows()[0]["quality"] == rows()[1]["quality"]


BAD = [
    ({"text": "absent.txt"}, "eval.text: cannot read absent.txt: No such file"),
    ({"text": "empty.txt"}, "eval.text: empty.txt is empty"),
    (
        {"text": "long.txt"},
        "long.txt is longer than the model allows: the model's max_position_embeddings is",
    ),
    ({"text": "long.txt", "tokens": 513}, "513 tokens are more than the model allows"),
    ({"text": "story.txt", "tokens": 1}, "eval.tokens: must be greater than or equal to 2"),
    ({"txt": "story.txt"}, "did you mean 'text'"),
    ({"prefill": 3}, "give `text`"),
    (None, "there is nothing to evaluate"),
    ({"needle": {"lengths": [513]}}, "eval.needle: a length of 513 tokens is more than the model allows"),
    ({"needle": {"lengths": [20]}}, "leaves no room for a haystack"),
    ({"needle": {"lengths": [300], "depths": [50]}}, "must be less than or equal to 1"),
    ({"needle": {"lengths": [300]}, "text": "story.txt"}, "has 179 tokens, too few for 300"),
    ({"needle": {"lengths": [300]}, "prefill": 3}, "does not go with `needle`"),
]


@pytest.mark.parametrize(("config", "says"), BAD)
def test_bad_input(evaluate, config, says):
    Path("empty.txt").write_text(" \n")
    Path("long.txt").write_text(STORY * 3)
    assert evaluate(eval=config).expect(2, says, "eval.yaml").err.count("\n") == 1


def test_a_text_may_fill_the_whole_context(evaluate):
    evaluate(max_model_len=60).expect(0)
    evaluate(max_model_len=59).expect(2, "max_model_len is 59; set eval.tokens to 59 or fewer")


def test_a_cache_that_is_too_small_for_the_text_is_refused(evaluate):
    evaluate(num_blocks=3).expect(2, "the KV cache holds 48 tokens, too few for 60")


def test_retention_and_a_cache_format_are_measured_against_a_model_with_neither(evaluate):
    sinks = {"name": "sinks", "sinks": 2, "window": 8}
    evaluate(attention="reference", retention=sinks, block_size=4, num_blocks=12).expect(0)
    assert rows()[0]["quality"] == pytest.approx(SINKS, rel=1e-4)
    evaluate(attention="reference", ops={"rope": "reference"}, kv_cache_dtype="int8").expect(0)
    assert 1e-6 < rows()[0]["quality"]["kl"] < 1e-2


def test_the_rows_cannot_replace_the_text(cli, evaluate):
    evaluate().expect(0)
    cli("eval", "eval.yaml", "--stats", "rows.jsonl").expect(2, "exists already")
    cli("eval", "eval.yaml", "--stats", "story.txt", "--overwrite").expect(2, "is an input")


def test_a_terminal_gets_a_progress_bar(evaluate, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    evaluate().expect(0, "Scoring", "59/59")


@pytest.mark.parametrize("depth", [0, 0.5, 1])
def test_a_needle_lies_at_its_depth(depth):
    encoder = Encoder.of(Options(model=FIXTURES / "llama"))
    trial = needle.NeedleTest(NeedleConfig(lengths=400), encoder, None, seed=0).trial(400, depth, 0)
    spell = encoder.tokenizer.continuation
    secret = spell(trial.tokens[trial.answer_at :]).strip()
    before, after = spell(trial.tokens[: trial.question_at]).split(needle.NEEDLE.format(secret))
    assert len(trial.tokens) == 400 and len(secret) == 5
    assert spell(trial.tokens[trial.question_at : trial.answer_at]) == needle.QUESTION
    assert len(before) / len(before + after) == pytest.approx(depth, abs=0.02)


def test_a_needle_is_found_only_if_greedy_decoding_gives_it(evaluate, monkeypatch):
    config = {"needle": {"lengths": [150, 170], "depths": [0, 1]}}
    evaluate(eval=config).expect(0, "Needles found")  # random weights find nothing
    cells = [{"length": length, "depth": depth, "found": 0} for length in (150, 170) for depth in (0, 1)]
    assert rows()[0]["quality"] == {"needle": cells}
    assert rows()[0]["cached_tokens"] > 0

    def knows_short_texts(loaded, tokens, prefill, first):
        return np.eye(301)[tokens[first:] if len(tokens) == 150 else [*tokens[first:-1], 0]]

    monkeypatch.setattr(needle, "forced_logits", knows_short_texts)
    evaluate(eval=config).expect(0)
    assert [cell["found"] for cell in rows()[0]["quality"]["needle"]] == [1, 1, 0, 0]


@pytest.mark.slow
@needs_smollm2
def test_smollm2_finds_a_needle_unless_its_decode_steps_cannot_see_it(evaluate):
    config = {"needle": {"lengths": 64, "depths": 0.5}}
    evaluate(model=SMOLLM2, eval=config, matrix={"attention.decode": ["auto", "two_keys"]}).expect(0)
    assert [row["quality"]["needle"][0]["found"] for row in rows()] == [1, 0]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the text is that of Python 3.11")
@needs_smollm2
def test_smollm2_has_the_perplexity_that_transformers_gives(evaluate):
    Path("text.txt").write_text(pydoc_data.topics.topics["execmodel"])
    config = {"text": "text.txt", "tokens": 640, "prefill": 600}
    evaluate(model=SMOLLM2, eval=config, max_num_batched_tokens=256, max_num_seqs=64).expect(0)
    assert rows()[0]["quality"]["perplexity"] == pytest.approx(12.880, rel=1e-3)


def test_a_policy_by_score_has_dropped_blocks_before_the_needle_is_asked_for(evaluate):
    policy = {"name": "heavy_hitters", "heavy": 64, "recent": 64}
    config = {"needle": {"lengths": [318], "depths": [0]}}
    evaluate(eval=config, retention=policy, block_size=64, attention="reference").expect(
        0, "2 blocks dropped"
    )
    evaluate(eval=config, retention=policy | {"heavy": 512}, attention="reference").expect(
        0, "NO block was dropped"
    )
