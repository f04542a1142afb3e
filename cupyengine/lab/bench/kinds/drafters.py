"""Times a drafter in the real engine with no model, on answers that copy their prompt with some edits."""

import random
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from cupyengine.config.options import Options
from cupyengine.config.schema import Count, Number
from cupyengine.config.speculation import DraftsPerSeq
from cupyengine.device import Device
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.lab.bench.kinds.base import Bench, BenchOutcome, SuiteKind, VariantUnderTest
from cupyengine.lab.bench.suites.axes import Axes
from cupyengine.lab.bench.timing.interleaved import InterleavedTimer
from cupyengine.lab.bench.timing.rounds import on_host
from cupyengine.lab.check.policies.drafter import Reciter, check_drafter, edited_copy
from cupyengine.registry.choice import Choice, choose
from cupyengine.variant import Limits

_VOCAB_SIZE = 2**16


class DrafterAxes(Axes):
    prompt: Annotated[Count, Field(le=2**17)] = 512
    output: Annotated[Count, Field(le=2**14)] = 128
    edits: Annotated[Number, Field(ge=0, le=1)] = 0.05
    """The share of the answer's tokens that differ from the prompt's."""
    num_speculative_tokens: DraftsPerSeq = 4

    named = ("prompt", "output", "edits")


class _Reciting:
    """Each call serves one request in a new engine."""

    def __init__(self, policies: Policies, drafter: Choice, axes: DrafterAxes) -> None:
        rng, length = random.Random(0), axes.prompt + axes.output
        self._prompt = rng.choices(range(_VOCAB_SIZE), k=axes.prompt)
        self._answer = edited_copy(rng, self._prompt, axes.output, axes.edits, _VOCAB_SIZE)
        self._parts = (
            policies,
            Limits(16, length // 16 + 1, length, 1, length),
            drafter,
            axes.num_speculative_tokens,
        )
        self.figures: dict[str, Any] = {}

    def __call__(self) -> None:
        reciter = Reciter(*self._parts, _VOCAB_SIZE)
        reciter.submit(self._prompt, self._answer)
        while reciter.engine.busy:
            reciter.engine.step()
        self.figures = reciter.engine.stats.speculation()


class Drafters(SuiteKind):
    axes = DrafterAxes
    runs_kernels = False
    uses_device = False

    def names(self) -> list[str]:
        return [entry.variant.name for entry in self.registry.entries(self.kind)]

    def validate(self, tested: VariantUnderTest) -> None:
        choose(self.registry, self.kind, tested.wanted)

    def default(self, device: Device, axes: Any) -> str:
        return str(choose(self.registry, self.kind, "auto").variant.name)

    def measure(
        self, bench: Bench, axes: DrafterAxes, variants: Sequence[VariantUnderTest]
    ) -> dict[str, BenchOutcome]:
        timer, policies, recitals = InterleavedTimer(), Policies.of(self.registry, Options()), {}
        for tested in variants:
            with timer.judging(label := tested.label):
                drafter = choose(self.registry, self.kind, tested.wanted)
                check_drafter(self.registry, drafter, runs=5)
                recitals[label] = _Reciting(policies, drafter, axes)
                timer.add(label, on_host(recitals[label]))
        timer.run(bench.budget)
        for label, measured in timer.measured().items():
            measured.details.update(timing="host", figures=recitals[label].figures)
        return timer.outcomes
