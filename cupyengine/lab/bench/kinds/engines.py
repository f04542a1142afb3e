"""Times a whole engine on a set of requests."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

from cupyengine.device import Device
from cupyengine.engine.build import load
from cupyengine.errors import NoRoom
from cupyengine.lab.bench.kinds.base import Bench, Contender, NotApplicable, Outcome
from cupyengine.lab.bench.kinds.load import Load, Requests, medians, serve
from cupyengine.lab.bench.kinds.whole_engine import ModelAxes, WholeEngine
from cupyengine.lab.bench.peers import peers_of
from cupyengine.lab.bench.timing.interleaved import Contest
from cupyengine.lab.bench.timing.rounds import Effort, Timed, on_host


class EngineAxes(Load, ModelAxes):
    named = ("model", "dtype", "requests", "prompt", "output")


class Engines(WholeEngine):
    axes = EngineAxes

    def measure(self, bench: Bench, axes: EngineAxes, contenders: Sequence[Contender]) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        for contender in contenders:
            outcomes |= self._measure_one(bench, axes, contender)
            gc.collect()  # the next engine needs this one's memory
        return outcomes

    def _measure_one(self, bench: Bench, axes: EngineAxes, contender: Contender) -> dict[str, Outcome]:
        contest, rounds = Contest(), list[dict[str, Any]]()
        with contest.judging(contender.label):
            generate, vocab_size = self._start(bench.device, axes, contender)

            def take() -> float:
                requests = axes.draw(vocab_size, 1 + len(rounds))
                seconds = on_host(lambda: rounds.append(generate(requests))).round()
                rounds[-1]["output_tokens_per_s"] = sum(output for _, output in requests) / seconds
                return seconds

            contest.enter(contender.label, Timed(take))
        # A round is thousands of steps, so one that uses up the time is enough.
        contest.run(Effort(1, bench.effort.max_time_s), noise_floor=False)
        for measured in contest.measured().values():
            measured.details.update(timing="host", figures=medians(rounds))
        return contest.outcomes

    def _start(
        self, device: Device, axes: EngineAxes, contender: Contender
    ) -> tuple[Callable[[Requests], dict[str, Any]], int]:
        """Loads and warms an engine. Returns what serves requests, and the size of the vocabulary."""
        if peer := peers_of(self.kind).get(contender.name):
            theirs = peer(device, axes, **contender.options)
            return theirs.serve, theirs.vocab_size
        limits = {"max_model_len": axes.longest, "max_num_seqs": axes.max_num_seqs}
        try:
            engine = load(
                self.checked_options(device, axes, contender, **limits), device, self.registry
            ).engine
        except NoRoom as error:
            raise NotApplicable(str(error)) from None
        vocab_size = engine.intake.vocab_size
        # One request ends at each step, so that every batch size has its graph before the timing.
        warm_up = axes.draw(vocab_size, 0)[: axes.max_num_seqs]
        short = [prompt[:8] for prompt, _ in warm_up]
        serve(engine, [(prompt, min(2 + at, axes.longest - len(prompt))) for at, prompt in enumerate(short)])
        serve(engine, [(prompt, 1) for prompt, _ in warm_up[:8]])
        return lambda requests: serve(engine, requests), vocab_size
