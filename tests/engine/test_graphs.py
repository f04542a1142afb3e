"""A replayed step does what an eager one does."""

import dataclasses
import json
import logging

import numpy as np
import pytest

from cupyengine import LLM, SamplingParams
from cupyengine.config.options import Options
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.dry_run import Weightless
from cupyengine.engine.build import load
from cupyengine.lab.simulate.simulation import Simulation
from cupyengine.runs.run_config import run_from
from tests.commands import ROOT
from tests.tiny import (
    FIXTURES,
    SMALL,
    blocks_in_use,
    decode_graphs,
    expected_rows,
    greedy,
    tiny_llm,
    tokens_of,
)

PROMPTS = [row["prompt"] for row in expected_rows()]


@pytest.fixture
def tuned(device):
    """The variants that a GPU would choose, with rounding that does not depend on the batch."""
    return {
        "device": device.name,
        "dtype": "auto",
        "linear": "skinny",
        "attention": {"name": "flash", "chunk": 64},
    }


def test_replay_equals_eager_while_the_batch_changes(tuned):
    prompts = [*PROMPTS, *(prompt[::-1] for prompt in PROMPTS[1:])]
    params = [
        SamplingParams(
            seed=i, temperature=i % 2, max_tokens=10 + 4 * i, stop_token_ids=list(range(2, 20)), logprobs=1
        )
        for i in range(len(prompts))
    ]
    graphed, eager = (tiny_llm(num_blocks=11, enforce_eager=flag, **tuned) for flag in (False, True))
    outputs = graphed.generate(prompts, params)
    assert outputs == eager.generate(prompts, params)
    assert {output.outputs[0].finish_reason for output in outputs} == {"stop", "length"}
    assert graphed.stats()["preemptions"] > 0
    assert len(decode_graphs(graphed)) >= 3
    assert graphed.stats()["graph_replays"] > 20
    assert eager.stats()["graph_replays"] == blocks_in_use(graphed) == 0


@pytest.mark.parametrize("model", ["llama", "lfm2"])
def test_short_mixed_steps_are_graphs_too(tuned, model):
    """Prompts arrive in chunks beside decoding sequences, and one graph serves steps of several sizes."""
    prompts = [PROMPTS[4][i : i + length] for i, length in enumerate((3, 21, 9, 2, 30, 10, 11, 1, 18))]
    params = [SamplingParams(seed=i, max_tokens=2 + i % 4, prompt_logprobs=1) for i in range(len(prompts))]
    options = {"max_num_seqs": 5, "max_num_batched_tokens": 21, **tuned}
    graphed, eager = (tiny_llm(model, enforce_eager=flag, **options) for flag in (False, True))
    assert graphed.generate(prompts, params) == eager.generate(prompts, params)
    assert graphed.stats()["graph_replays"] == graphed.stats()["steps"]
    assert sum(shape.prefill for shape in graphed._loaded.runner.graphs.captured) >= 3


def test_a_first_release_plugin_never_meets_a_padded_step(tuned):
    old = {"plugins": [FIXTURES / "first_release/plugins/old_unpack.py"], "ops": {"unpack": "old_unpack"}}
    llm = tiny_llm(**old, **tuned)
    assert tokens_of(llm.generate(PROMPTS[1], greedy(4))) == [expected_rows()[1]["output"][:4]]
    assert (llm.stats()["steps"], llm.stats()["graph_replays"]) == (4, 3)


def test_padding_writes_nothing_and_capture_leaves_the_cache_unchanged(tuned):
    """Three sequences in a graph for four, with the pool's first and last slots in use."""
    llm = tiny_llm(allocator="paged", num_blocks=3, **tuned)
    engine, runner = llm._engine, llm._loaded.runner
    (cache,) = runner.model.cache.arrays.values()
    runner.device.write(cache, np.full(cache.shape, np.nan, cache.dtype))

    def snapshot():
        return runner.device.to_host(cache).view(np.uint16).reshape(4, 3, 16, 64)

    for length in (1, 9, 15):
        engine.submit(engine.prepare(PROMPTS[2][:length], greedy(2)))
    engine.step()
    before, capture, after_capture = snapshot(), runner.device.capture, []
    runner.device.capture = lambda work: (capture(work), after_capture.append(snapshot()))[0]
    engine.step()

    assert decode_graphs(llm) == [4]
    np.testing.assert_array_equal(after_capture[0], before)
    assert np.argwhere((snapshot() != before).any(axis=(0, 3))).tolist() == [[0, 1], [1, 9], [2, 15]]


def test_every_allowed_batch_size_runs_and_sequences_stop_at_max_model_len(tuned):
    prompts = [PROMPTS[4][i : i + 1 + i % 2] for i in range(50)]
    params = [greedy(None if i < 2 else 52 - i) for i in range(50)]
    options = {"max_num_seqs": 50, "num_blocks": 200, "max_model_len": 64, **tuned}
    llm = tiny_llm(**options)
    outputs = llm.generate(prompts, params)
    assert [len(tokens) for tokens in tokens_of(outputs)] == [63, 62, *range(50, 2, -1)]
    assert decode_graphs(llm) == [1, 2, 4, 8, 16, 24, 32, 48, 50]
    assert tokens_of(outputs)[::7] == tokens_of(
        tiny_llm(enforce_eager=True, **options).generate(prompts[::7], params[::7])
    )


def test_a_variant_that_cannot_be_captured_runs_eagerly_with_a_notice(tuned, caplog):
    with caplog.at_level(logging.WARNING, "cupyengine"):
        llm = tiny_llm(ops={"sampler": "reference"}, **tuned)
    assert caplog.messages == ["Decode steps run eagerly: sampler 'reference' cannot be captured."]
    assert tokens_of(llm.generate(PROMPTS[1], greedy(4))) == [expected_rows()[1]["output"][:4]]
    assert llm.stats()["graph_replays"] == 0


COUNTING = """
from cupyengine.plugin import hookimpl
from cupyengine.registry.discovery import Registry

class Mine(Registry().named("{}", "{}")):
    name, calls = "mine", 0

    def run(self, *arguments):
        Mine.calls += 1
        super().run(*arguments)

@hookimpl
def cupyengine_variants():
    return [Mine]
"""


@pytest.mark.parametrize(
    ("kind", "bundled", "options", "replays"),
    [
        ("sampler", "kernel", {"ops": {"sampler": "mine"}}, 0),  # which is built after the products
        ("attention", "split_kv", {"attention": "mine"}, 0),
        ("attention", "split_kv", {"attention": "mine", "linear": "native"}, 3),
        ("attention", "split_kv", {"attention": {"decode": "auto", "prefill": "mine"}}, 3),
        ("attention", "split_kv", {}, 3),
    ],
    ids=["sampler", "attention", "linear is named", "outside graphs", "loaded and not used"],
)
def test_the_cpu_device_captures_a_users_variant_only_on_request(tmp_path, kind, bundled, options, replays):
    (plugin := tmp_path / "mine.py").write_text(COUNTING.format(kind, bundled))
    llm = tiny_llm(plugins=[plugin], **options)
    assert tokens_of(llm.generate(PROMPTS[1], greedy(4))) == [expected_rows()[1]["output"][:4]]
    assert llm.stats()["graph_replays"] == replays
    if kind == "sampler":
        assert llm._loaded.runner.sampler.calls == 4


def test_a_gpu_captures_a_users_variant_by_default(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(COUNTING.format("sampler", "kernel"))
    options = {"plugins": [plugin], "ops": {"sampler": "mine"}, "num_blocks": 4}
    assert graphs_on_an_h100(FIXTURES / "llama", **options)._decode


def graphs_on_an_h100(model, **options):
    card = Weightless(90)
    card.capabilities = dataclasses.replace(CARDS[90], cupy=True)
    return load(Options(model=str(model), load_format="dummy", **options), card).runner.graphs


def test_the_manuals_count_of_eager_steps():
    """The real scheduler with no model, and the real choice of a graph for each of its steps."""
    graphs, steps = graphs_on_an_h100(ROOT / "configs/shapes/qwen3-0.6b", num_blocks=4), []

    class Counted(Simulation):
        def launch(self, step, allocator):
            steps.append((step.decode_only, graphs.shape_for(step)))
            return super().launch(step, allocator)

    lengths = {"uniform": [100, 1024]}
    workload = {"requests": 768, "prompt_len": lengths, "output_len": lengths}
    config = run_from({"workload": workload, "num_blocks": 256 * 128, "max_model_len": 2048}, ())
    assert Counted(config).run().stats["preemptions"] == 0
    mixed, shapes = sum(not decode for decode, _ in steps), [shape for _, shape in steps]
    found = (
        f"{mixed} of {len(steps):,} steps are mixed, and {shapes.count(None)} of those run eagerly. "
        f"The other steps share {len(set(shapes) - {None})} graphs."
    )
    print(found)
    assert all(shape for decode, shape in steps if decode)
    assert found in " ".join((ROOT / "docs/engine.md").read_text().split())


def test_a_16_layer_step_makes_5_launches_a_layer(tuned, tmp_path):
    config = json.loads((FIXTURES / "llama" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 16}))
    llm = LLM(tmp_path, load_format="dummy", **SMALL | tuned)
    llm.generate(PROMPTS[1], greedy(4))
    assert llm.stats()["graph_replays"] == 4
    assert llm.stats()["launches_per_decode_step"] == 5 * 16 + 6


def test_a_step_makes_one_upload_and_no_allocation(monkeypatch):
    llm = tiny_llm(max_num_batched_tokens=128)
    device, uploads = llm._loaded.runner.device, []
    write = device.write
    monkeypatch.setattr(
        device, "write", lambda array, host: (uploads.append(host.nbytes), write(array, host))
    )
    monkeypatch.setattr(device, "zeros", None)
    monkeypatch.setattr(device, "empty", None)
    llm.generate(PROMPTS, greedy(20))
    assert len(uploads) == llm._engine.scheduler.stats.kv_usage.steps == 20
    assert max(uploads[1:]) - min(uploads[1:]) <= 4 * len(PROMPTS)  # at most a new block each
