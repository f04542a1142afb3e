"""A pytest plugin by which a few processes share the tests of one device.

Starting a process takes seconds, so each goes on for as long as it can. It takes the tests a group at a
time, a group being one variant's cases or else one file, and claims each by making a file in a shared
folder. A kernel's fault spoils the CUDA context: the process then ends, and a new one takes the next group.
"""

import hashlib
import re
import tomllib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from scripts.gpu_report.processes import ROOT

SPOILT = 7
"""The exit status of a process that has left groups for another."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--report-device", help="run the tests whose `device` fixture is this")
    parser.addoption("--report-claims", type=Path, help="the folder of claims")
    parser.addoption("--report-cases", type=int, metavar="N", help="run only every Nth case of our kernels")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, pytest.CollectReport]:
    """A file that needs a package of the `test` extra is skipped by name where that is missing."""
    report: pytest.CollectReport = yield
    error = getattr(getattr(getattr(report, "call", None), "excinfo", None), "value", None)
    cause = getattr(error, "__cause__", None)
    if isinstance(cause, ModuleNotFoundError) and cause.name in modules_of_extra("test"):
        reason = f"Skipped: it needs {cause.name}, from the `test` extra"
        return pytest.CollectReport(report.nodeid, "skipped", (str(collector.path), 1, reason), [])
    return report


def modules_of_extra(extra: str) -> set[str]:
    """With those of the extras that it includes. Each package that a test imports is named as its module."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    modules = set()
    for requirement in extras[extra]:
        name, *rest = re.findall(r"[\w-]+", requirement)
        modules |= (
            set().union(*map(modules_of_extra, rest)) if name == "cupyengine" else {name.replace("-", "_")}
        )
    return modules


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """The variants that `auto` prefers come first."""
    items[:] = [item for item in items if _parameter(item, "device") == config.getoption("report_device")]
    if step := config.getoption("report_cases"):
        items[:] = [item for item in items if getattr(_variant(item), "needs_compiler", False)][::step]
    items.sort(key=lambda item: -getattr(_variant(item), "priority", 0))


def pytest_runtestloop(session: pytest.Session) -> bool:
    groups: dict[str, list[pytest.Item]] = {}
    for item in session.items:
        variant = _variant(item)
        groups.setdefault(f"{variant.kind} {variant.name}" if variant else str(item.path), []).append(item)
    for name, items in groups.items():
        if not _claim(session.config.getoption("report_claims"), name):
            continue
        for item, following in zip(items, [*items[1:], None], strict=True):
            failures = session.testsfailed
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.testsfailed > failures and _spoilt(session.config.getoption("report_device")):
                pytest.exit(f"the context is spoilt, so the rest of {name} is left out", SPOILT)
    return True


def _parameter(item: pytest.Item, name: str) -> Any:
    return getattr(getattr(item, "callspec", None), "params", {}).get(name)


def _variant(item: pytest.Item) -> Any:
    return getattr(_parameter(item, "choice"), "variant", None)


def _claim(folder: Path, name: str) -> bool:
    try:
        (folder / hashlib.sha256(name.encode()).hexdigest()).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _spoilt(name: str) -> bool:
    from cupyengine.device import open_device

    try:
        device = open_device(name)
        device.to_host(device.zeros(1, "uint8"))
    except Exception:  # CuPy has a class of error for each of CUDA's APIs
        return True
    return False
