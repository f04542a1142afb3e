"""The undocumented names of pytest-benchmark that we read or set, so that a lost one is a clear error.

Setting a name that a new release no longer reads would fail silently: a comparison could pass unchecked.
"""

from importlib.metadata import version
from typing import Any

import pytest

from cupyengine.errors import InputError

TESTED = ">=5.2,<5.4"
"""The same bounds as in pyproject.toml."""

_SESSION = ("benchmarks", "columns", "compare", "compare_fail", "compared_mapping", "disabled", "storage")
_FIXTURE = ("fullname", "group", "name", "param", "params")
_TIME_CHECK = ("fails", "field")


def benchmark_session(config: pytest.Config) -> Any:
    """What pytest-benchmark keeps of this run: its results, and the saved ones to compare with."""
    if not config.pluginmanager.has_plugin("benchmark"):
        raise InputError("a suite needs the pytest-benchmark plugin, which is turned off")
    session = config.pluginmanager.get_plugin("pytest-benchmark")
    _require("session", session, _SESSION)
    for check in getattr(session, "compare_fail", None) or ():
        _require("regression check", check, _TIME_CHECK)
    return session


def require_fixture(benchmark: Any) -> None:
    """The `benchmark` fixture takes its identity in a saved run from these names."""
    try:
        _require("fixture", benchmark, _FIXTURE)
    except InputError as error:
        pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)  # once, and not for each benchmark


def _require(what: str, owner: object, names: tuple[str, ...]) -> None:
    if gone := [name for name in names if not hasattr(owner, name)]:
        raise InputError(
            f"the {what} of pytest-benchmark {version('pytest-benchmark')} has no `{gone[0]}`, which "
            f'cupyengine needs; run: pip install "pytest-benchmark{TESTED}"'
        )
