"""The flags that pytest gains. Every pytest run loads this, so it does next to nothing until one is used."""

from pathlib import Path
from typing import Any

import pytest

from cupyengine.io.terminal import printable

PLUGIN = "cupyengine.lab.bench.pytest_plugin"
ITEMS = Path(__file__).with_name("pytest_items.py")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cupyengine")
    group.addoption(
        "--bench-config",
        action="append",
        default=[],
        metavar="FILE",
        help="A benchmark suite, or the name of a bundled one. May be repeated. Default: all bundled ones.",
    )
    group.addoption("--bench-device", default="auto", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("bench_config"):
        config.pluginmanager.import_plugin(PLUGIN)
        if config.args_source is not config.ArgsSource.ARGS:
            config.args = [str(ITEMS)]


def pytest_terminal_summary(terminalreporter: Any, exitstatus: int, config: pytest.Config) -> None:
    """A suite runs its plugins, so it has to be named."""
    found_nothing = exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and not config.getoption("bench_config")
    if found_nothing and (suites := sorted(Path().glob("*.bench.yaml"))):
        terminalreporter.write_line(printable(f"To time a suite, add --bench-config {suites[0]}"))
