"""Spreads a run's jobs over several engines. Ray Data places the work, and repeats what a crash lost."""

import logging
import math
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import ray
import ray.data

from cupyengine.config.options import Options
from cupyengine.engine.build import Hardware
from cupyengine.engine.stats import EngineStats
from cupyengine.errors import InputError
from cupyengine.paths import user_path
from cupyengine.runs.jobs import Job
from cupyengine.runs.run_config import RunConfig
from cupyengine.serve.ray.cluster import Notices, connected, gpus_each
from cupyengine.serve.ray.plugin_files import gather
from cupyengine.serve.ray.replica import MAX_ATTEMPTS, Attempts, Finished, Replica, Share

T = TypeVar("T")

_BATCHES_PER_SHARE = 4  # a share ends on a thinning batch, so it should be several long


class Replicas:
    """Owns a run's connection to Ray, and the stats of the shares that have come back."""

    def __init__(
        self, run: RunConfig, options: Options, plugin_files: dict[Path, bytes], notices: Notices
    ) -> None:
        self._run, self._gpus, self._notices = run, gpus_each(run), notices
        device = "cuda" if self._gpus else "cpu"
        self._arguments = (options.model_copy(update={"device": device}), plugin_files)
        self._shares: list[tuple[float, EngineStats]] = []  # each with the time at which its share ended
        self._warned: set[str] = set()

    @classmethod
    @contextmanager
    def start(cls, run: RunConfig) -> Iterator[Self]:
        options = run.options()
        options.plugins = [str(Path(plugin).resolve()) for plugin in options.plugins]
        if options.model and (folder := user_path(options.model)).is_dir():
            options.model = str(folder.resolve())
        plugin_files = gather(options.plugins) if run.ray_address else {}
        with connected(run) as notices:
            try:
                yield cls(run, options, plugin_files, notices)
            except ray.exceptions.RayError as error:
                raise InputError(f"a replica failed: {str(error).strip()}") from None

    def sizes(self) -> tuple[int, int]:
        """The vocabulary's size and `max_model_len`. It costs one more load of the model."""
        task = ray.remote(_sizes).options(num_gpus=self._gpus, max_retries=MAX_ATTEMPTS - 1)
        sizes: tuple[int, int] = self._checked(ray.get(task.remote(*self._arguments)))
        return sizes

    def rows(self, jobs: Sequence[Job], on_done: Callable[[int], None]) -> Iterator[dict[str, Any]]:
        """In the order of `jobs`. `on_done` is told how many more have ended."""
        shares = [
            {"share": Share(number, [jobs[place] for place in places])}
            for number, places in enumerate(divide(len(jobs), self._run.replicas, self._run.max_num_seqs))
        ]
        pool = ray.data.ActorPoolStrategy(
            size=min(self._run.replicas, len(shares)), max_tasks_in_flight_per_actor=1
        )
        attempts = ray.remote(Attempts).options(num_cpus=0).remote()
        results = ray.data.from_items(shares, override_num_blocks=len(shares)).map(
            Replica,
            compute=pool,
            fn_constructor_args=(*self._arguments, attempts),
            num_cpus=1,
            num_gpus=self._gpus,
        )
        ready: dict[int, list[dict[str, Any]]] = {}
        due = 0
        # Unlike `iter_rows`, this does not wait for later results before it gives the first.
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
            for result in batch.to_pylist():  # type: ignore[union-attr]
                finished: Finished = self._checked(result["result"])
                self._record(finished)
                ready[result["number"]] = finished.rows
                on_done(len(finished.rows))
            while due in ready:
                yield from ready.pop(due)
                due += 1

    def stats(self) -> tuple[EngineStats, Hardware]:
        """Once `rows` has ended. As with one engine, times count from the start of the first work."""
        starts = [end - stats.elapsed_s for end, stats in self._shares]
        first, last = min(starts), self._shares[-1][0]
        for start, (_, stats) in zip(starts, self._shares, strict=True):
            stats.ttft_s = array("d", (start - first + wait for wait in stats.ttft_s))
        total, *others = (stats for _, stats in self._shares)
        for stats in others:
            total.add(stats)
        total.elapsed_s = last - first
        total.options |= {"plugins": self._run.plugins, "replicas": self._run.replicas}
        return total, self._hardware

    def _checked(self, result: T | InputError) -> T:
        if isinstance(result, InputError):
            self._notices.mute()  # now, as leaving the loop over the results cancels the rest
            raise result
        return result

    def _record(self, finished: Finished) -> None:
        self._shares.append((time.perf_counter(), finished.stats))
        self._hardware = finished.hardware
        for warning in (warning for warning in finished.warnings if warning not in self._warned):
            self._warned.add(warning)
            logging.getLogger("cupyengine").warning("%s", warning)


def divide(count: int, replicas: int, max_num_seqs: int) -> list[range]:
    """Runs of neighbours, which are likeliest to share a prefix: even, and as many for each replica."""
    rounds = math.ceil(count / (replicas * _BATCHES_PER_SHARE * max_num_seqs))
    shares = min(rounds * replicas, count)
    return [range(count * share // shares, count * (share + 1) // shares) for share in range(shares)]


def _sizes(options: Options, plugin_files: dict[Path, bytes]) -> tuple[int, int] | InputError:
    return Replica(options, plugin_files).sizes()
