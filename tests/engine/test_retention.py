"""A running sequence gives blocks back, and the model computes what the policy says."""

import json
import logging
import shutil

import numpy as np
import pytest

from cupyengine.plugin import DROPPED
from tests.models.answers import check_float32, check_outputs
from tests.tiny import FIXTURES, blocks_in_use, expected_rows, greedy, tiny_llm, tokens_of

MASKED = json.loads((FIXTURES / "llama" / "sinks.json").read_text())
SINKS = {"name": "sinks", "sinks": MASKED["sinks"], "window": MASKED["window"]}
HEAVY = {"name": "heavy_hitters", "heavy": 32, "recent": 16}
OLD = FIXTURES / "first_release" / "plugins"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_blocks": 4, "max_num_batched_tokens": 7},
        {"num_blocks": 5, "allocator": "paged", "max_num_batched_tokens": 200},
        {"block_size": 5, "num_blocks": 9, "allocator": "prefix_hash", "attention": "reference"},
    ],
    ids=str,
)
def test_sinks_give_what_transformers_gives_under_the_same_mask(options):
    llm = tiny_llm(retention=SINKS, **options)
    check_outputs(llm, MASKED["rows"], n=2)
    check_float32(llm, MASKED["rows"])
    assert blocks_in_use(llm) == 0
    assert llm.stats()["cached_tokens" if not options else "preemptions"] > 0


def test_2000_tokens_run_in_a_pool_of_256(tmp_path):
    shutil.copytree(FIXTURES / "llama", tmp_path / "long")
    config = json.loads((tmp_path / "long/config.json").read_text()) | {"max_position_embeddings": 2048}
    (tmp_path / "long/config.json").write_text(json.dumps(config))
    prompt = np.random.default_rng(0).integers(2, 300, 1960).tolist()
    options = {"retention": {"name": "sinks", "window": 128}, "attention": "reference"}
    small, large = (tiny_llm(tmp_path / "long", num_blocks=count, **options) for count in (16, 200))
    (tokens,) = tokens_of(small.generate(prompt, greedy(40)))
    assert (len(tokens), small.stats()["preemptions"]) == (40, 0)
    assert [tokens] == tokens_of(large.generate(prompt, greedy(40)))
    assert large.stats()["peak_blocks"] <= 10 + 2 * 4  # what it keeps, and two chunks of 64


def test_a_model_whose_layers_all_slide_frees_what_is_behind_its_window():
    rows, llm = expected_rows("mistral"), tiny_llm("mistral", num_blocks=3)
    assert max(len(row["prompt"] + row["output"]) for row in rows) > 3 * 16
    check_outputs(llm, rows)


@pytest.mark.parametrize("kind", ["attention", "allocator", "eviction"])
def test_a_first_release_plugin_is_refused_a_policy_and_still_serves_a_sliding_model(kind, caplog):
    chosen = {"allocator": {"eviction": "old_eviction"}} if kind == "eviction" else {kind: f"old_{kind}"}
    old = {"plugins": [OLD / f"old_{kind}.py"], **chosen}
    with pytest.raises(ValueError, match=f"'old_{kind}' cannot serve .*'missing_blocks'"):
        tiny_llm(retention=SINKS, **old)
    with caplog.at_level(logging.WARNING):
        check_outputs(tiny_llm("mistral", **old), expected_rows("mistral")[-1:])
    assert f"window are kept: {kind} 'old_{kind}' does not declare" in caplog.text


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (
            "llama",
            {"retention": SINKS, "allocator": "contiguous"},
            "'contiguous' cannot serve retention 'sinks'",
        ),
        ("llama", {"retention": SINKS | {"window": 0}}, "window must be a positive number"),
        ("llama", {"retention": SINKS | {"sinks": -1}}, "sinks must be a count, not -1"),
        ("lfm2", {"retention": SINKS, "block_size": 1}, "needs a block_size of at least"),
        ("mistral", {"retention": SINKS | {"window": 8}}, "own sliding window of 19 tokens would hide"),
    ],
)
def test_what_cannot_work_is_refused_at_load(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        tiny_llm(model, **options)


def test_a_hybrid_model_keeps_its_convolution_state():
    prompt, options = list(range(2, 90)), {"retention": SINKS | {"window": 1}, "attention": "reference"}
    whole, chunked = (tiny_llm("lfm2", block_size=size, num_blocks=3, **options) for size in (64, 16))
    assert tokens_of(chunked.generate(prompt, greedy())) == tokens_of(whole.generate(prompt, greedy()))


def test_heavy_hitters_drops_the_blocks_that_got_least_attention():
    llm, prompt = tiny_llm(retention=HEAVY, allocator="paged"), MASKED["rows"][2]["prompt"]
    engine, runner = llm._engine, llm._loaded.runner
    llm.generate(prompt[::-1], greedy(5))  # its scores must not stay with the seat
    engine.submit(request := engine.prepare(prompt, greedy(20)))
    (seq,) = request.sequences
    while seq.num_computed < 160:
        engine.step()
    scores, table = runner.block_scores.read(seq.seat)[:10], engine.scheduler.allocator.blocks(seq)
    assert scores.sum() == pytest.approx(2 * 10, rel=1e-4)  # layers times decoded tokens
    assert [index for index, block in enumerate(table) if block != DROPPED] == [
        *sorted(scores[:9].argsort()[-2:]),
        9,
    ]


def test_a_policy_by_score_replays_its_drops_after_a_preemption():
    llm, prompt = tiny_llm(retention=HEAVY), MASKED["rows"][1]["prompt"]
    (expected,) = tokens_of(llm.generate(prompt, greedy(26)))
    engine = llm._engine
    engine.submit(request := engine.prepare(prompt, greedy(26)))
    while len(request.sequences[0].output) < 15:  # the first drop is at 80 tokens, and the next at 96
        engine.step()
    engine.scheduler._preempt(request.sequences[0])
    while engine.busy:
        engine.step()
    assert request.sequences[0].output == expected
    assert expected != tokens_of(tiny_llm().generate(prompt, greedy(26)))[0]
