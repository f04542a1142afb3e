"""What `--profile` adds to `run`: a table after each run's summary, and one trace of them all."""

from pathlib import Path
from typing import Self

from cupyengine.engine.build import Loaded
from cupyengine.io.terminal import tell
from cupyengine.lab.profile.profiler import Profiler
from cupyengine.lab.profile.results import Profile
from cupyengine.lab.profile.table import describe
from cupyengine.lab.profile.trace import trace
from cupyengine.runs.results_file import ResultsFile
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.summary import describe_axes


class Profiles:
    """Owns the trace's file. It is written at the end, with what there is even if the run was interrupted."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self._file = ResultsFile(path, "overwrite" if overwrite else "refuse")
        self._finished: list[tuple[str, Profile]] = []
        self._running: tuple[str, Profiler] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._file:
            if error is KeyboardInterrupt:  # after another failure, the device may not answer
                self.finish()
            if self._finished:
                self._file.write_text(trace(self._finished))
                tell(f"Wrote the trace to {self._file.path}. Perfetto opens it: https://ui.perfetto.dev")

    def load(self, run: RunConfig) -> Loaded:
        profiler = Profiler(run.options(), run.registry)
        self._running = describe_axes(run.axes) or "cupyengine", profiler
        return profiler.loaded

    def finish(self) -> None:
        """Prints the table of the run that was loaded last, and lets go of its engine."""
        if self._running:
            (label, profiler), self._running = self._running, None
            self._finished.append((label, profile := profiler.finish()))
            tell("\n" + describe(profile))
