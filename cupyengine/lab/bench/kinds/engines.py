"""Times a whole engine on a set of requests."""

import gc
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import Field

from cupyengine.config.schema import Number
from cupyengine.device import Device
from cupyengine.device.detect import no_dependent_launch
from cupyengine.engine.build import load
from cupyengine.errors import NoRoom
from cupyengine.lab.bench.kinds.base import Bench, BenchOutcome, NotApplicable, VariantUnderTest
from cupyengine.lab.bench.kinds.whole_engine import ModelAxes, WholeEngine
from cupyengine.lab.bench.kinds.workload import Requests, WorkloadAxes, medians, serve
from cupyengine.lab.bench.peers import peers_of
from cupyengine.lab.bench.timing.interleaved import InterleavedTimer
from cupyengine.lab.bench.timing.rounds import TimeBudget, Timed, on_host


class EngineAxes(WorkloadAxes, ModelAxes):
    named = ("model", "dtype", "requests", "prompt", "output")

    temperature: Annotated[Number, Field(ge=0, le=1e6)] = 0
    top_p: Annotated[Number, Field(gt=0, le=1)] = 1


class Engines(WholeEngine):
    """Suites of whole engines, ours and the peers. Only one is in memory at a time."""

    axes = EngineAxes

    def measure(
        self, bench: Bench, axes: EngineAxes, variants: Sequence[VariantUnderTest]
    ) -> dict[str, BenchOutcome]:
        outcomes: dict[str, BenchOutcome] = {}
        for tested in variants:
            outcomes |= self._measure_one(bench, axes, tested)
            bench.device.dependent_launch = False  # an engine sets it, and other suites share the device
            gc.collect()  # the next engine needs this one's memory
        return outcomes

    def _measure_one(
        self, bench: Bench, axes: EngineAxes, tested: VariantUnderTest
    ) -> dict[str, BenchOutcome]:
        timer, rounds = InterleavedTimer(), list[dict[str, Any]]()
        with timer.judging(tested.label):
            generate, vocab_size = self._start(bench.device, axes, tested)

            def take() -> float:
                requests = axes.draw(vocab_size, 1 + len(rounds))
                seconds = on_host(lambda: rounds.append(generate(requests))).round()
                rounds[-1]["output_tokens_per_s"] = sum(output for _, output in requests) / seconds
                return seconds

            timer.add(tested.label, Timed(take))
        # A round is thousands of steps, so one that uses up the time is enough.
        timer.run(TimeBudget(1, bench.budget.max_time_s), noise_floor=False)
        for measured in timer.measured().values():
            measured.details.update(timing="host", figures=medians(rounds))
        return timer.outcomes

    def _start(
        self, device: Device, axes: EngineAxes, tested: VariantUnderTest
    ) -> tuple[Callable[[Requests], dict[str, Any]], int]:
        """Loads and warms an engine. Returns what serves requests, and the size of the vocabulary."""
        if peer := peers_of(self.kind).get(tested.name):
            if axes.temperature and not getattr(peer, "samples", False):
                raise NotApplicable("it is only timed greedily")
            theirs = peer(device, axes, **tested.options)
            return theirs.serve, theirs.vocab_size
        limits = {"max_model_len": axes.longest, "max_num_seqs": axes.max_num_seqs}
        options = self.checked_options(device, axes, tested, **limits)
        if options.dependent_launch and (why := no_dependent_launch(device)):
            raise NotApplicable(f"dependent launch: {why}")
        try:
            engine = load(options, device, self.registry).engine
        except NoRoom as error:
            raise NotApplicable(str(error)) from None
        vocab_size = engine.input_processor.vocab_size
        # One request ends at each step, so that every batch size has its graph before the timing.
        warm_up = axes.draw(vocab_size, 0)[: axes.max_num_seqs]
        short = [prompt[:8] for prompt, _ in warm_up]
        serve(engine, [(prompt, min(2 + at, axes.longest - len(prompt))) for at, prompt in enumerate(short)])
        serve(engine, [(prompt, 1) for prompt, _ in warm_up[:8]])
        return lambda requests: serve(engine, requests, axes.temperature, axes.top_p), vocab_size
