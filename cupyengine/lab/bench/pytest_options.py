"""The flags that pytest gains, and the suites that it finds.

Every pytest run loads this, so it does next to nothing unless the run asks for benchmarks.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from cupyengine.io.text import read_text

PLUGIN = "cupyengine.lab.bench.pytest_plugin"
ITEMS = Path(__file__).with_name("pytest_items.py")
FOUND = pytest.StashKey[list[str]]()
"""The suites that were found in folders, when none was named."""

_SUITE_ENDINGS = (".bench.yaml", ".bench.yml")
_ASKING = (
    "benchmark_autosave",
    "benchmark_save",
    "benchmark_json",
    "benchmark_compare",
    "benchmark_compare_fail",
    "benchmark_only",
    "bench_counts_fail",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cupyengine")
    group.addoption(
        "--bench-config",
        action="append",
        default=[],
        metavar="FILE",
        help="A benchmark suite, or the name of a bundled one. May be repeated. "
        "Default: every *.bench.yaml, in a run that saves or compares benchmarks.",
    )
    group.addoption("--bench-device", default="auto", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")
    group.addoption(
        "--bench-compiler",
        default="auto",
        metavar="COMPILER",
        help="The CPU device's front end: auto, host or nvidia.",
    )
    group.addoption(
        "--bench-counts-fail",
        action="append",
        default=[],
        metavar="[COUNT:]PERCENT%",
        help="Fail if a kernel's counts rose by more than this since the compared run, "
        "as in 5%% or registers:0%%. May be repeated.",
    )


def asks_for_benchmarks(config: pytest.Config) -> bool:
    asking = any(config.getoption(flag, None) for flag in _ASKING)
    return asking and not config.getoption("benchmark_skip", None)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Turns the suites among pytest's paths, or in its folders, into `--bench-config` and our one test."""
    _take_back_path(config)
    asking, given = asks_for_benchmarks(config), config.args_source is config.ArgsSource.ARGS
    if by_path := [path for path in config.args if given and _is_suite(path, asking)]:
        config.option.bench_config = [*config.getoption("bench_config"), *by_path]
        config.args = [*(path for path in config.args if path not in by_path), str(ITEMS)]
    elif config.getoption("bench_config"):
        config.args = config.args if given else [str(ITEMS)]
    elif asking and (found := _find_suites(config, config.args if given else [os.curdir])):
        config.option.bench_config = config.stash[FOUND] = found
        config.args = [*config.args, str(ITEMS)]
    if config.getoption("bench_config") or config.getoption("bench_counts_fail"):
        config.pluginmanager.import_plugin(PLUGIN)


def _is_suite(path: str, asking: bool) -> bool:
    """Another plugin's tests may be YAML too, so a file of any other name must have a suite's `kind`."""
    if path.lower().endswith(_SUITE_ENDINGS):
        return True
    if not (asking and path.lower().endswith((".yaml", ".yml"))):
        return False
    return not os.path.isfile(path) or bool(re.search(r"(?m)^\W*kind\b", read_text(Path(path))))


def _take_back_path(config: pytest.Config) -> None:
    """In `--benchmark-compare mine.bench.yaml`, the flag has taken the path for the name of a saved run."""
    value = config.getoption("benchmark_compare", None)
    is_suite = isinstance(value, str) and value.lower().endswith((".yaml", ".yml"))
    if is_suite or (isinstance(value, str) and os.path.isdir(value) and any(_suites_in(config, Path(value)))):
        config.option.benchmark_compare = True
        config.args = [*(config.args if config.args_source is config.ArgsSource.ARGS else ()), value]
        config.args_source = config.ArgsSource.ARGS


def _find_suites(config: pytest.Config, paths: list[str]) -> list[str]:
    return [str(suite) for path in paths if os.path.isdir(path) for suite in _suites_in(config, Path(path))]


def _suites_in(config: pytest.Config, folder: Path) -> Iterator[Path]:
    """Passes over what pytest does: virtual environments, `norecursedirs` and `--ignore`."""

    def wanted(path: Path) -> bool:
        return not config.hook.pytest_ignore_collect(collection_path=path.absolute(), config=config)

    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in sorted(folders) if wanted(Path(parent, name))]
        suites = [name for name in sorted(files) if name.lower().endswith(_SUITE_ENDINGS)]
        yield from filter(wanted, (Path(parent, name) for name in suites if not name.startswith(".")))
