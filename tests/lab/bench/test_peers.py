"""The protocol of peers, with a stand-in library, and the real ones where they are installed."""

import json
import shutil
import sys

import pytest

from cupyengine.lab.bench import peers
from cupyengine.lab.bench.kinds.base import Measured, NotApplicable, Refused, Skipped
from cupyengine.lab.bench.suites.run import Run
from cupyengine.lab.bench.timing.rounds import TimeBudget
from cupyengine.ops.conv1d import Conv1d, correlate
from tests.lab.bench.stand_ins import CountingDevice, outcomes
from tests.tiny import FIXTURES

LLAMA3_ROPE = json.loads((FIXTURES / "llama3" / "config.json").read_text())["rope_parameters"]


class Library(peers.Peer, Conv1d):
    name = "library"
    stagings = 0

    def __init__(self, device, spec, limits, *, scale=1):
        super().__init__(device, spec, limits)
        self.scale = scale

    def stage(self, x, taps, out):
        if not self.scale:
            raise NotApplicable("not today")
        Library.stagings += 1
        inputs = self.device.to_host(x), self.device.to_host(taps)
        return (
            lambda: correlate(self.spec, *inputs) * self.scale,
            lambda result: self.device.write(out, result.astype(out.dtype)),
        )


@pytest.mark.parametrize(("scale", "outcome"), [(1, Measured), (2, Refused), (0, Skipped)])
def test_a_peer_is_checked_like_any_variant(monkeypatch, tmp_path, scale, outcome):
    monkeypatch.setattr(peers, "_installed", lambda: [Library])
    monkeypatch.setattr(Library, "stagings", 0)
    path = tmp_path / "s.yaml"
    path.write_text(f"kind: conv1d\nvariants: [{{name: library, scale: {scale}}}]\nmatrix: {{length: 50}}")
    assert [type(each) for each in outcomes(path, CountingDevice(l2_bytes=16)).values()] == [outcome]
    # Once for the check and once for each of two copies: never inside a round.
    assert Library.stagings == {1: 3, 2: 1, 0: 0}[scale]


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["decode", "prefill", "conv", "conv1d", "batch1", "throughput"])
def test_the_installed_peers_pass_their_checks(suite, cpu):
    run = Run([suite], cpu, TimeBudget(1, 0))
    theirs = [
        each for each in run.benchmarks if each.tested.name in peers.peers_of(each.group.suite_kind.kind)
    ]
    if not theirs:
        pytest.skip("no peer is installed")
    found = [run.outcome(benchmark) for benchmark in theirs]
    assert not [outcome for outcome in found if isinstance(outcome, Refused)]


@pytest.mark.slow
@pytest.mark.skipif("llama_cpp" not in peers.peers_of("engine"), reason="llama.cpp is not installed")
@pytest.mark.parametrize(
    ("changes", "swapped", "outcome"),
    [
        ({}, False, Measured),
        ({"rope_parameters": LLAMA3_ROPE}, False, Measured),
        ({}, True, Refused),
        ({"model_type": "qwen3"}, False, Skipped),
    ],
)
def test_llama_cpp_is_timed_only_on_the_same_model(cpu, monkeypatch, tmp_path, changes, swapped, outcome):
    module = sys.modules[peers.peers_of("engine")["llama_cpp"].__module__]
    monkeypatch.setattr(module, "cache_dir", lambda: tmp_path)
    if swapped:
        monkeypatch.setitem(module.LAYER_TENSORS, "attn_k", "self_attn.v_proj")
    config = shutil.copytree(FIXTURES / "llama", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    path = tmp_path / "s.yaml"
    path.write_text("kind: engine\nvariants: [llama_cpp]\nmatrix: {model: ./model}")
    assert [type(each) for each in outcomes(path, cpu).values()] == [outcome]
