"""Times the host's share of a decode step: all of the real step but the graph's replay."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from cupyengine.errors import InputError, unknown
from cupyengine.lab.bench.axes import Axes
from cupyengine.lab.bench.contest import Contest
from cupyengine.lab.bench.engines import OURS
from cupyengine.lab.bench.subject import Bench, Contender, Outcome, Subject
from cupyengine.lab.bench.timing import on_host
from cupyengine.lab.host_step import host_step
from cupyengine.schema import Count

_STEPS_PER_ROUND = 4  # few enough that the sequences outlast all the rounds


class HostStepAxes(Axes):
    batch: Annotated[Count, Field(le=256)] = 1
    context: Annotated[Count, Field(le=2**14)] = 500

    named = ("batch", "context")


class HostSteps(Subject):
    axes = HostStepAxes
    runs_kernels = False

    def names(self) -> list[str]:
        return [OURS]

    def validate(self, contender: Contender) -> None:
        if contender != Contender(OURS):
            raise InputError(unknown("host_step variant", contender.label, self.names()))

    def measure(
        self, bench: Bench, axes: HostStepAxes, contenders: Sequence[Contender]
    ) -> dict[str, Outcome]:
        contest = Contest()
        with contest.judging(OURS):
            timed = on_host(host_step(axes.batch, axes.context, bench.device), _STEPS_PER_ROUND)
            timed.round()
            contest.enter(OURS, timed)
        contest.run(bench.effort)
        for measured in contest.measured().values():
            measured.details.update(timing="host")
        return contest.outcomes
