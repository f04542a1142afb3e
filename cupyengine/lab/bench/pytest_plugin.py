"""Joins the suites to pytest-benchmark: their items, the comparison with a saved run, and the summary."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from cupyengine.device import open_device
from cupyengine.device.detect import compiler_name
from cupyengine.errors import InputError
from cupyengine.io.terminal import printable
from cupyengine.lab.bench.internals import benchmark_session
from cupyengine.lab.bench.kinds.base import Measured, Refused, Skipped
from cupyengine.lab.bench.results.comparison import COUNTS_FAIL, Comparison, CountCheck
from cupyengine.lab.bench.results.record import FORMAT, KEY, with_speedups
from cupyengine.lab.bench.results.tables import summary_lines
from cupyengine.lab.bench.suites.run import Benchmark, Run
from cupyengine.lab.bench.timing.rounds import TimeBudget

RUN = pytest.StashKey[Run]()
_COMPARISON = pytest.StashKey[Comparison]()
_COUNT_CHECKS = pytest.StashKey[list[CountCheck]]()
_PROBLEMS = pytest.StashKey[list[str]]()


def start_run(config: pytest.Config) -> Run:
    """Raises InputError for a fault in a suite, or in where its results are to go."""
    if RUN not in config.stash:
        checking_only = benchmark_session(config).disabled
        saved = config.getoption("benchmark_json")  # pytest-benchmark opens it only at the end
        if isinstance(saved, Path) and (saved.is_dir() or not os.access(saved.parent, os.W_OK)):
            raise InputError(f"--benchmark-json: cannot write {saved}; name a file in a folder that exists")
        compiler = compiler_name(config.getoption("bench_compiler"))
        device = open_device(config.getoption("bench_device"), compiler)
        card = device.capabilities
        budget = TimeBudget(
            config.getoption("benchmark_min_rounds"), float(config.getoption("benchmark_max_time"))
        )
        config.stash[RUN] = Run(
            config.getoption("bench_config"),
            device,
            TimeBudget(1, 0) if checking_only else budget,
            counting=card.emulated and not card.cupy and not checking_only,
        )
    return config.stash[RUN]


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """A fault in a suite that was asked for ends the run with its message alone."""
    config = session.config
    with _as_usage_error():
        config.stash[_COUNT_CHECKS] = list(map(CountCheck.parse, config.getoption("bench_counts_fail")))
        if config.getoption("bench_config"):
            start_run(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "suite_entry" in metafunc.fixturenames:
        try:
            benchmarks = start_run(metafunc.config).benchmarks
        except InputError as error:
            raise pytest.Collector.CollectError(printable(str(error))) from None
        metafunc.parametrize("suite_entry", benchmarks, ids=[benchmark.id for benchmark in benchmarks])


@pytest.fixture
def suite_run(pytestconfig: pytest.Config) -> Run:
    return pytestconfig.stash[RUN]


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    parameters = (getattr(getattr(item, "callspec", None), "params", {}) for item in session.items)
    selected: list[Benchmark] = [each["suite_entry"] for each in parameters if "suite_entry" in each]
    if selected:
        run, benchmarks = config.stash[RUN], benchmark_session(config)
        run.select([] if benchmarks.disabled else selected)
        identities = {run.record(each).identity for each in selected}
        with _as_usage_error():
            config.stash[_COMPARISON] = Comparison(
                benchmarks, identities, config.stash.get(_COUNT_CHECKS, [])
            )
        if not config.getoption("benchmark_columns"):
            benchmarks.columns = ["min", "median", "iqr", "rounds"]
    elif config.getoption("bench_counts_fail"):
        raise pytest.UsageError(f"{COUNTS_FAIL} has nothing to compare: this run has no benchmark of a suite")


def pytest_benchmark_update_machine_info(machine_info: dict[str, Any]) -> None:
    """The clock rate of the moment would make every run seem to be from another machine."""
    cpu = machine_info.get("cpu", {})
    machine_info["cpu"] = {key: cpu[key] for key in ("arch", "brand_raw", "count") if key in cpu}
    machine_info.pop("node", None)


def pytest_benchmark_update_json(config: pytest.Config, output_json: dict[str, Any]) -> None:
    if run := config.stash.get(RUN, None):
        untimed = [
            {"id": benchmark.id, "refused": isinstance(outcome, Refused), "reason": outcome.reason}
            for benchmark, outcome in run.outcomes.items()
            if isinstance(outcome, Refused | Skipped)
        ]
        output_json[KEY] = {"format": FORMAT, "host": run.host, "untimed": untimed}


def pytest_sessionfinish(session: pytest.Session) -> None:
    """pytest-benchmark would pass a run that timed nothing, and fail a slower one with a traceback."""
    config = session.config
    if _COMPARISON not in config.stash or not (outcomes := config.stash[RUN].outcomes.values()):
        return
    problems = config.stash[_PROBLEMS] = config.stash[_COMPARISON].failures()
    if (
        not any(isinstance(outcome, Measured) for outcome in outcomes)
        and not benchmark_session(config).disabled
    ):
        problems.append("Nothing was timed: every benchmark was skipped or refused.")
    if problems and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> Generator[None, object, object]:
    result = yield
    if _PROBLEMS in config.stash:
        comparison = config.stash[_COMPARISON]
        results = with_speedups(comparison.results())
        terminalreporter.section("cupyengine benchmarks")
        for line in [*(summary_lines(results, comparison.earlier) if results else ()), *comparison.notes()]:
            terminalreporter.write_line(printable(line))
        for line in config.stash[_PROBLEMS]:
            terminalreporter.write_line(printable(line), red=True, bold=True)
    return result


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(printable(str(error))) from None
