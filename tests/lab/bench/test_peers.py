"""The protocol of peers, with a stand-in library, and the real ones where they are installed."""

import pytest

from cupyengine.lab.bench import peers
from cupyengine.lab.bench.kinds.base import Measured, NotApplicable, Refused, Skipped
from cupyengine.lab.bench.suites.run import Run
from cupyengine.lab.bench.timing.rounds import TimeBudget
from cupyengine.ops.conv1d import Conv1d, correlate
from tests.lab.bench.stand_ins import CountingDevice, outcomes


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
