"""Times a whole engine on a set of requests, and a new process as far as its first token."""

import gc
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cupyengine.choice import Choice, choose, option_names, require_options
from cupyengine.config import DTypeName, LoadFormat, Options
from cupyengine.device import Device
from cupyengine.engine.build import check_names, choose_allocator, load
from cupyengine.errors import InputError, unknown
from cupyengine.lab.allocator_check import check_allocator
from cupyengine.lab.bench import timing
from cupyengine.lab.bench.axes import Axes, Size
from cupyengine.lab.bench.contest import Contest
from cupyengine.lab.bench.load import Load, Requests, medians, serve
from cupyengine.lab.bench.peers import peers_of
from cupyengine.lab.bench.subject import Bench, Contender, NotApplicable, Outcome, Subject
from cupyengine.lab.bench.timing import Effort, Timed, on_host
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import check_case, skip_reason
from cupyengine.ops.cases import CASES
from cupyengine.registry import BUNDLED

OURS = "cupyengine"
_SET_BY_SUITE = ("model", "load_format", "dtype", "device", "plugins")
_FIRST_TOKEN = """
import json, sys
from cupyengine import LLM, SamplingParams

llm = LLM(**json.loads(sys.argv[1]))
llm.generate([[1] * int(sys.argv[2])], SamplingParams(temperature=0, max_tokens=1), use_tqdm=False)
print("first token", flush=True)
"""


class _Model(Axes):
    model: str
    load_format: LoadFormat = "auto"
    dtype: DTypeName = "auto"


class EngineAxes(Load, _Model):
    named = ("model", "dtype", "requests", "prompt", "output")


class StartupAxes(_Model):
    prompt: Size = 32

    named = ("model", "dtype")


class _Ours(Subject):
    """The variant `cupyengine`, whose options are the engine's."""

    together = False

    def names(self) -> list[str]:
        return [OURS, *peers_of(self.kind)]

    def validate(self, contender: Contender) -> None:
        if contender.name not in self.names():
            raise InputError(unknown(f"{self.kind} variant", contender.name, self.names()))
        peer = peers_of(self.kind).get(contender.name)
        known = (
            option_names(peer) if peer else [key for key in Options.model_fields if key not in _SET_BY_SUITE]
        )
        require_options(self.kind, contender.name, contender.options, known)
        if not peer:
            options = Options(**contender.options)
            check_names(self.registry, options)
            choose_allocator(self.registry, options)

    def _options(self, device: Device, axes: _Model, contender: Contender, **defaults: Any) -> Options:
        """Once the plugins that they name have passed their checks."""
        fixed: dict[str, Any] = {"model": axes.model, "load_format": axes.load_format, "dtype": axes.dtype}
        options = Options(**defaults | contender.options | fixed, device=device.name, plugins=self.plugins)
        check_allocator(choose_allocator(self.registry, options), runs=10)
        asked = [("attention", options.attention_for(phase)) for phase in ("decode", "prefill")]
        asked += [("conv", options.conv), ("linear", options.linear), *options.ops.items()]
        foreign = [entry.variant for entry in self.registry.entries() if entry.origin != BUNDLED]
        for at, (kind, wanted) in enumerate(asked):
            choice = choose(self.registry, kind, wanted)
            if choice.variant in foreign and (kind, wanted) not in asked[:at]:
                self._check(device, choice)
        return options

    def _check(self, device: Device, choice: Choice) -> None:
        for case in CASES[choice.variant.kind]():
            if not skip_reason(choice, device, case):
                try:
                    check_case(self.registry, choice, device, case)
                except Mismatch as mismatch:
                    raise Mismatch(f"{choice.variant.name} fails on {case.id}: {mismatch}") from None


class Engines(_Ours):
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
            engine = load(self._options(device, axes, contender, **limits), device).engine
        except InputError as error:
            raise _too_large(str(error)) or error from None
        vocab_size = engine.intake.vocab_size
        # One request ends at each step, so that every batch size has its graph before the timing.
        warm_up = axes.draw(vocab_size, 0)[: axes.max_num_seqs]
        serve(
            engine,
            [
                (prompt[:8], min(2 + at, axes.longest - len(prompt[:8])))
                for at, (prompt, _) in enumerate(warm_up)
            ],
        )
        serve(engine, [(prompt, 1) for prompt, _ in warm_up[:8]])
        return lambda requests: serve(engine, requests), vocab_size


class Startup(_Ours):
    axes = StartupAxes

    def measure(self, bench: Bench, axes: StartupAxes, contenders: Sequence[Contender]) -> dict[str, Outcome]:
        contest = Contest()
        for contender in contenders:
            with contest.judging(contender.label):
                timed = _process(self._options(bench.device, axes, contender), axes.prompt)
                timed.round()  # leaves the kernels in the cache on disk
                contest.enter(contender.label, timed)
        contest.run(Effort(min(bench.effort.min_rounds, 3), bench.effort.max_time_s), noise_floor=False)
        for measured in contest.measured().values():
            measured.details.update(
                timing="host", figures={"first_token_s": statistics.median(measured.samples)}
            )
        return contest.outcomes


def _process(options: Options, prompt: int) -> Timed:
    command = [sys.executable, "-c", _FIRST_TOKEN, json.dumps(options.model_dump()), str(prompt)]
    search = [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search))}

    def take() -> float:
        start, said = timing.clock(), ""
        streams: dict[str, Any] = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "errors": "replace",
        }
        with subprocess.Popen(command, env=environment, **streams) as process:
            assert process.stdout
            for line in process.stdout:
                if line == "first token\n":
                    seconds = timing.clock() - start
                    process.communicate()
                    return seconds
                said = line.strip() or said
        raise _too_large(said) or InputError(f"the process ended before its first token: {said}")

    return Timed(take)


def _too_large(message: str) -> NotApplicable | None:
    return NotApplicable(message) if "out of memory" in message or "no memory left" in message else None
