"""The one test function. `pytest_plugin` gives it an item for each variant of each case."""

from typing import Any

import pytest

from cupyengine.io.terminal import printable
from cupyengine.lab.bench.internals import require_fixture
from cupyengine.lab.bench.kinds.base import Refused, Skipped
from cupyengine.lab.bench.results.record import KEY
from cupyengine.lab.bench.suites.run import Benchmark, Run
from cupyengine.lab.bench.timing.rounds import RunningTotal

_TIMER = RunningTotal()


@pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")
@pytest.mark.benchmark(timer=_TIMER, cprofile=False)
def test_suite(benchmark: Any, suite_run: Run, suite_entry: Benchmark) -> None:
    require_fixture(benchmark)
    outcome, label = suite_run.outcome(suite_entry), suite_entry.tested.label
    if isinstance(outcome, Skipped):
        pytest.skip(printable(f"{label}: {outcome.reason}"))
    if isinstance(outcome, Refused):
        pytest.fail(printable(f"{label} is refused and gets no time: {outcome.reason}"), pytrace=False)

    record = suite_run.record(suite_entry, outcome)
    # Saved runs are matched by full name, so the device is part of it.
    benchmark.fullname, benchmark.name, benchmark.param = record.identity, printable(label), suite_entry.id
    benchmark.group = printable(f"{record.case} on {record.place}")
    benchmark.params = record.axes | {"variant": label}
    benchmark.extra_info[KEY] = record.model_dump()
    # The rounds were taken in turns with the other variants. pytest-benchmark now hears of each.
    rounds = iter(outcome.samples)
    benchmark.pedantic(lambda: _TIMER.advance(next(rounds)), rounds=len(outcome.samples))
