"""Runs commands against a clock that starts with the report, and ends those that outlast it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
GRACE_S = 5
WORKERS = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else 2, 16)
NOTHING_SELECTED = 5  # pytest's exit status
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--color=no"]

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Done:
    command: Sequence[str]
    status: int | None
    """None if it ran out of time."""
    output: str

    def count(self, word: str) -> int:
        """From pytest's last line or, if it crashed before that, from its line for each test."""
        lines = re.findall(r"^.* in [0-9.]+s.*$", self.output, re.MULTILINE)
        if not lines:
            return len(re.findall(rf"^\S+::.* (?:{word.upper()})\b", self.output, re.MULTILINE))
        return sum(map(int, re.findall(rf"(\d+) (?:{word})", lines[-1])))

    @property
    def failed(self) -> bool:
        """A run that is cut short fails too, if a test or the sanitizer had objected by then."""
        finding = re.search(r"^=+ +(Invalid|Error: Race|Barrier error)", self.output, re.MULTILINE)
        return bool(self.count("failed|error") or finding) or self.status not in (0, None, NOTHING_SELECTED)


class Processes:
    def __init__(self, stretch: float) -> None:
        """Every time that is given to `left` is multiplied by `stretch`."""
        self.stretch = stretch
        self._environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "COLUMNS": "160"}
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        self._start = time.monotonic()
        self.search(ROOT)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start

    def left(self, end_s: float) -> float:
        return end_s * self.stretch - self.elapsed_s

    def search(self, folder: Path) -> None:
        """Later processes import from this folder first."""
        paths = (str(folder), self._environment.get("PYTHONPATH"))
        self._environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def run(self, command: Sequence[str], limit_s: float, **variables: str) -> Done:
        """At the limit it is interrupted first, so that pytest reports and saves what it has."""
        if limit_s <= 0 or self._stopped:
            return Done(command, None, "Not started: there was no time left.\n")
        with tempfile.TemporaryFile() as output:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            try:
                process = subprocess.Popen(
                    command, cwd=ROOT, env=self._environment | variables, process_group=0, **streams
                )
            except OSError as error:
                return Done(command, 127, f"{error}\n")
            self._running.add(process)
            try:
                status: int | None = process.wait(limit_s)
            except subprocess.TimeoutExpired:
                status = None
                for how in (signal.SIGINT, signal.SIGKILL):
                    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                        os.killpg(process.pid, how)
                        process.wait(GRACE_S)
            self._running.discard(process)
            output.seek(0)
            return Done(command, status, output.read().decode(errors="replace"))

    def run_beside(self, command: Sequence[str], end_s: float) -> Done:
        """For a process that shares the machine with others."""
        return self.run(command, self.left(end_s), OPENBLAS_NUM_THREADS="1")

    def together(self, jobs: Sequence[Callable[[], _Result]]) -> Iterator[_Result]:
        """Runs a job on each core, and yields the results in order as they come."""
        with ThreadPoolExecutor(WORKERS) as pool:
            try:
                yield from pool.map(lambda job: job(), jobs)
            except (KeyboardInterrupt, GeneratorExit):
                self.stop()
                raise

    def stop(self) -> None:
        self._stopped = True
        for process in list(self._running):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
