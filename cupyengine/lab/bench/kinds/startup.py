"""Times a new process as far as its first token."""

import json
import statistics
from collections.abc import Sequence

from cupyengine.config.options import Options
from cupyengine.errors import InputError, NoRoom
from cupyengine.lab.bench.kinds.base import Bench, BenchOutcome, NotApplicable, VariantUnderTest
from cupyengine.lab.bench.kinds.whole_engine import ModelAxes, WholeEngine
from cupyengine.lab.bench.suites.axes import Size
from cupyengine.lab.bench.timing import rounds
from cupyengine.lab.bench.timing.interleaved import InterleavedTimer
from cupyengine.lab.bench.timing.rounds import TimeBudget, Timed
from cupyengine.lab.child import start_python

_FIRST_TOKEN = """
import json, sys
from cupyengine import LLM, SamplingParams

llm = LLM(**json.loads(sys.argv[1]))
llm.generate([[1] * int(sys.argv[2])], SamplingParams(temperature=0, max_tokens=1), use_tqdm=False)
print("first token", flush=True)
"""
_NO_ROOM = f"{NoRoom.__module__}.{NoRoom.__name__}: "  # as the last line of a traceback has it


class StartupAxes(ModelAxes):
    prompt: Size = 32

    named = ("model", "dtype")


class Startup(WholeEngine):
    axes = StartupAxes

    def measure(
        self, bench: Bench, axes: StartupAxes, variants: Sequence[VariantUnderTest]
    ) -> dict[str, BenchOutcome]:
        timer = InterleavedTimer()
        for tested in variants:
            with timer.judging(tested.label):
                options = self.checked_options(bench.device, axes, tested, compiler=bench.device.compiler)
                timed = _process(options, axes.prompt)
                timed.round()  # leaves the kernels in the cache on disk
                timer.add(tested.label, timed)
        timer.run(TimeBudget(min(bench.budget.min_rounds, 3), bench.budget.max_time_s), noise_floor=False)
        for measured in timer.measured().values():
            measured.details.update(
                timing="host", figures={"first_token_s": statistics.median(measured.samples)}
            )
        return timer.outcomes


def _process(options: Options, prompt: int) -> Timed:
    def take() -> float:
        start, said = rounds.clock(), ""
        with start_python(_FIRST_TOKEN, json.dumps(options.model_dump()), str(prompt)) as process:
            assert process.stdout
            for line in process.stdout:
                if line == b"first token\n":
                    seconds = rounds.clock() - start
                    process.communicate()
                    return seconds
                said = line.decode(errors="replace").strip() or said
        if said.startswith(_NO_ROOM):
            raise NotApplicable(said.removeprefix(_NO_ROOM))
        raise InputError(f"the process ended before its first token: {said}")

    return Timed(take)
