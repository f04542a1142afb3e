"""What runs in each of Ray's workers: one engine, which is given a share of the jobs at a time."""

import logging
import os
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, TypeVar

import ray

from cupyengine.config.options import Options
from cupyengine.engine.build import Hardware, Loaded, load
from cupyengine.engine.stats import EngineStats
from cupyengine.errors import InputError
from cupyengine.runs.jobs import Job, run_jobs
from cupyengine.serve.ray.plugin_files import lay_out, under

T = TypeVar("T")

MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Share:
    """One object in a dataset, as is `Finished`: columns cannot hold every prompt and row unchanged."""

    number: int
    jobs: list[Job]


@dataclass(frozen=True)
class Finished:
    rows: list[dict[str, Any]]
    stats: EngineStats
    """Of this share alone, so that one which is run again after a crash counts once."""
    hardware: Hardware
    warnings: list[str]


class Attempts:
    """An actor. Ray Data repeats a share without end, and a kernel that crashes does so every time."""

    def __init__(self) -> None:
        self._begun: Counter[int] = Counter()

    def begin(self, share: int) -> int:
        self._begun[share] += 1
        return self._begun[share]


class Replica:
    """An error is returned, not raised, because Ray would bury it in tracebacks of its own."""

    def __init__(self, options: Options, plugin_files: dict[Path, bytes], attempts: Any = None) -> None:
        """With no `plugin_files`, the plugins are read where they are."""
        self._options, self._attempts = options, attempts
        os.environ.setdefault("CUPYENGINE_CPU_THREADS", "1")  # Ray has given this worker one CPU
        self._log = BufferingHandler(sys.maxsize)  # nobody sees a worker's standard error
        self._log.setLevel(logging.WARNING)
        logging.getLogger("cupyengine").addHandler(self._log)
        self._folder = tempfile.TemporaryDirectory(prefix="cupyengine-") if plugin_files else None
        if self._folder:
            root = Path(self._folder.name)
            lay_out(plugin_files, root)
            copies = [str(under(root, Path(plugin))) for plugin in options.plugins]
            self._options = options.model_copy(update={"plugins": copies})

    def __call__(self, item: dict[str, Share]) -> dict[str, Any]:
        share = item["share"]
        return {"number": share.number, "result": self._caught(lambda: self._run(share))}

    def sizes(self) -> tuple[int, int] | InputError:
        """The vocabulary's size and `max_model_len`, which only a loaded engine knows."""
        return self._caught(
            lambda: (
                self._loaded.engine.input_processor.vocab_size,
                self._loaded.engine.options["max_model_len"],
            )
        )

    @cached_property
    def _loaded(self) -> Loaded:
        return load(self._options)

    def _run(self, share: Share) -> Finished:
        jobs = share.jobs
        if ray.get(self._attempts.begin.remote(share.number)) > MAX_ATTEMPTS:
            raise InputError(
                f"a replica died each of the {MAX_ATTEMPTS} times that it ran requests {jobs[0].index:,} to "
                f"{jobs[-1].index:,}, as it would if a kernel crashed or memory ran out"
            )
        loaded = self._loaded
        rows = [outcome.row() for outcome in run_jobs(loaded.engine, jobs, loaded.chat_template)]
        warnings = [record.getMessage() for record in self._log.buffer]
        return Finished(rows, loaded.engine.take_stats(), loaded.hardware, warnings)

    def _caught(self, work: Callable[[], T]) -> T | InputError:
        try:
            return work()
        except InputError as error:
            message = str(error)
        except Exception:  # such as a fault in a plugin, whose author needs the traceback
            message = f"a replica failed:\n{traceback.format_exc().strip()}"
        # A plugin's files are named as the user knows them.
        return InputError(message.replace(self._folder.name, "") if self._folder else message)
