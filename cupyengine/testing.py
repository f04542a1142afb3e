"""The checks of `cupyengine check`, for a plugin's own pytest suite."""

import atexit
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from cupyengine.lab.check.messages import Check, PluginCheck
from cupyengine.lab.check.variants.command import list_variants, run_check
from cupyengine.lab.check.worker import Worker

__all__ = ["checks"]


def checks(*files: str | os.PathLike[str], only: str = "") -> list[Callable[[], None]]:
    """
    A callable for each case of each variant in these plugin files, or of those that `only` names, as
    `KIND/NAME`. It fails or skips the test that calls it, and a crash does not end the run.
    """
    job = PluginCheck(tuple(os.path.abspath(file) for file in files), only)
    return [_Test(job, check) for subject in list_variants(_worker(), job) for check in subject.checks]


@dataclass(frozen=True)
class _Test:
    job: PluginCheck
    check: Check

    def __str__(self) -> str:
        return str(self.check)

    def __call__(self) -> None:
        outcome = run_check(_worker(), self.job, self.check)
        print(_worker().take_output(), end="")
        if outcome.failure:
            pytest.fail(f"{outcome.failure}\nRepeat it with: {self.job.repeat(self.check)}", pytrace=False)
        if not outcome.ran:
            pytest.skip("; ".join(outcome.skips))


@functools.cache
def _worker() -> Worker:
    worker = Worker()
    atexit.register(worker.close)
    return worker
