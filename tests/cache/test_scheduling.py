"""Each scheduling policy keeps its order, and the check finds a lost or a starved request."""

import pytest

from cupyengine import SamplingParams
from cupyengine.config.options import Options
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.lab.check.policies.no_model import engine_without_model
from cupyengine.lab.check.policies.scheduling import check_scheduling
from cupyengine.lab.compare import Mismatch
from cupyengine.plugin import Limits
from cupyengine.registry.choice import Choice, choose
from tests.cache.helpers import REGISTRY

Fcfs = REGISTRY.named("scheduling", "fcfs")


def finishing_order(wanted, requests, *, seats=1, blocks=64):
    """`requests` are (prompt length, max_tokens, priority)."""
    policies = Policies.of(REGISTRY, Options(allocator="paged", scheduling=wanted))
    engine, ended = engine_without_model(Limits(4, blocks, 64, seats), policies), []
    for length, max_tokens, priority in requests:
        request = engine.prepare([1] * length, SamplingParams(max_tokens=max_tokens))
        request.priority = priority
        engine.submit(request)
        if seats > 1:
            ended += engine.step()
    while engine.busy:
        ended += engine.step()
    return [request.index for request in ended]


@pytest.mark.parametrize(
    ("wanted", "order"),
    [
        ("fcfs", [0, 1, 2, 3]),
        ("priority", [2, 0, 3, 1]),
        ("shortest_first", [3, 1, 2, 0]),
        ({"name": "shortest_first", "aging": 100}, [0, 1, 2, 3]),
    ],
    ids=str,
)
def test_who_is_admitted(wanted, order):
    assert finishing_order(wanted, [(30, 9, 0), (9, 2, 5), (3, 20, -1), (2, 2, 0)]) == order


@pytest.mark.parametrize(("wanted", "order"), [("fcfs", [0, 1]), ("priority", [1, 0])])
def test_who_is_preempted(wanted, order):
    assert finishing_order(wanted, [(4, 12, 1), (4, 12, 0)], seats=2, blocks=5) == order


@pytest.mark.parametrize("name", [entry.variant.name for entry in REGISTRY.entries("scheduling")])
def test_every_policy_passes(name):
    assert check_scheduling(REGISTRY, choose(REGISTRY, "scheduling", name), runs=5) > 100


class LosesThePreempted(Fcfs):
    def order(self):
        return (seq for seq in super().order() if len(seq.tokens) == seq.prompt_len)


class Lifo(Fcfs):
    def add(self, seq, resumed):
        super().add(seq, True)


class NeverForgets(Fcfs):
    def remove(self, seq):
        pass


class NoVictim(Fcfs):
    def victim(self, running):
        return None


@pytest.mark.parametrize(
    ("variant", "options", "cause"),
    [
        (LosesThePreempted, {}, "gives nothing, though .* still wait"),
        (Lifo, {}, "a request starved"),
        (REGISTRY.named("scheduling", "shortest_first"), {"aging": 0}, "a request starved"),
        (NeverForgets, {}, "a sequence that is not waiting"),
        (NoVictim, {}, "must return one of the running"),
    ],
)
def test_a_mistake_is_found(variant, options, cause):
    with pytest.raises(Mismatch, match=cause):
        check_scheduling(REGISTRY, Choice(variant, options), runs=5)
