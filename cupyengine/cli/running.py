"""What `run` does: each run's jobs through an engine, and their rows to a file or the terminal."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cupyengine.cli.summary import describe_axes, summarise
from cupyengine.engine.build import load
from cupyengine.engine.jobs import Job, run_jobs
from cupyengine.engine.progress import progress_bar
from cupyengine.engine.tally import Tally
from cupyengine.errors import InputError
from cupyengine.extras import require_extra
from cupyengine.results_file import Existing, ResultsFile
from cupyengine.run_config import RunConfig
from cupyengine.terminal import say, tell

Row = dict[str, Any]
_Work = Generator[Row, None, Tally | None]
"""Yields rows, and returns their figures unless there was nothing left to do."""

_ERRORS_SHOWN = 10


@dataclass
class Progress:
    """How far the output has come. Rows are in order, so each run's count says which are done."""

    done: list[int]
    failed: int = 0
    shown_errors: int = 0


def run_all(runs: Sequence[RunConfig], output: Path | None, stats: Path | None, existing: Existing) -> int:
    """Returns how many requests failed."""
    prompts = _read_prompts(runs)
    for run in runs:
        _check_replicas(run)
    with ExitStack() as files:
        rows_file, stats_file = (
            files.enter_context(ResultsFile(path, existing, "--resume or --overwrite")) if path else None
            for path in (output, stats)
        )
        progress = _resume(rows_file, prompts) if rows_file else Progress([0] * len(runs))
        for number, run in enumerate(runs):
            listed = prompts[number]
            if any(progress.done[number + 1 :]) or (
                listed is not None and progress.done[number] == len(listed)
            ):
                continue
            if len(runs) > 1:
                tell(f"\nRun {number + 1} of {len(runs)}: {describe_axes(run.axes)}")
            rows = _rows(run, listed, progress.done[number], stats_file.write if stats_file else None)
            for row in files.enter_context(closing(rows)):  # so that a failed write stops Ray too
                if rows_file:
                    rows_file.write({"run": number, **row})
                if "error" in row:
                    _report_error(progress, row)
                elif not rows_file and listed is not None:
                    _print_row(row, listed[row["index"]])
    if progress.failed:
        tell(f"{progress.failed:,} request{'s' * (progress.failed > 1)} failed.")
    return progress.failed


def _rows(
    run: RunConfig, prompts: list[Any] | None, done: int, record: Callable[[Row], None] | None
) -> Generator[Row, None, None]:
    """The run's rows from `done` on. Then it prints the summary, and records the stats."""
    tally = yield from (_on_replicas if run.uses_ray else _on_one_engine)(run, prompts, done)
    if tally:
        tell("\n" + summarise(tally))
        if record:
            record(tally.stats())


def _on_one_engine(run: RunConfig, prompts: list[Any] | None, done: int) -> _Work:
    loaded = load(run.options())
    engine = loaded.engine
    jobs = _jobs(run, prompts, done, lambda: (engine.intake.vocab_size, engine.options["max_model_len"]))
    if done and not jobs:
        return None
    with progress_bar(len(jobs)) as advance:
        yield from (
            outcome.row() for outcome in run_jobs(engine, jobs, loaded.chat_template, on_step=advance)
        )
    return Tally.take(loaded)


def _on_replicas(run: RunConfig, prompts: list[Any] | None, done: int) -> _Work:
    from cupyengine.serve.replicas import Replicas

    with Replicas.start(run) as replicas:
        jobs = _jobs(run, prompts, done, replicas.sizes)
        if not jobs:
            return None
        with progress_bar(len(jobs)) as advance:
            yield from replicas.rows(jobs, advance)
        return replicas.tally()


def _jobs(
    run: RunConfig, prompts: list[Any] | None, done: int, sizes: Callable[[], tuple[int, int]]
) -> Sequence[Job]:
    """`sizes` gives the vocabulary's size and `max_model_len`, which a workload needs."""
    if prompts is not None:
        return [Job(index, prompts[index], run.sampling) for index in range(done, len(prompts))]
    from cupyengine.lab.workloads import workload_jobs

    return _from(done, workload_jobs(run, *sizes()))


def _from(done: int, jobs: Sequence[Job]) -> Sequence[Job]:
    """A resumed trace starts at once, and keeps the gaps between its remaining arrivals."""
    if not done:
        return jobs
    rest = [jobs[index] for index in range(done, len(jobs))]
    first = min((job.arrival_s for job in rest), default=0.0)
    return [replace(job, arrival_s=job.arrival_s - first) for job in rest]


def _check_replicas(run: RunConfig) -> None:
    if not run.uses_ray:
        return
    require_extra("ray", "`ray_address`" if run.ray_address else "`replicas`")
    if run.device not in ("auto", "cpu", "cuda"):
        problem = f"device: Ray gives each replica its GPU, so use auto, cuda or cpu, not {run.device!r}"
        raise run.error(("device",), problem)
    if run.workload is not None:
        from cupyengine.lab.workloads import parse_workload

        workload = parse_workload(run).model_dump()
        if workload.get("rate") or workload.get("arrivals") == "trace":
            key = "rate" if workload.get("rate") else "arrivals"
            problem = f"workload.{key}: replicas take their work in bulk, so they cannot keep arrival times"
            raise run.error(("workload", key), problem)


def _read_prompts(runs: Sequence[RunConfig]) -> list[list[Any] | None]:
    """Each run's prompts, or None for a workload. A bad file is found before any model loads."""
    read: dict[Any, list[Any]] = {}
    found: list[list[Any] | None] = []
    for run in runs:
        if run.prompts is None and run.workload is None:
            raise run.error((), "there is nothing to run; give `prompts` or `workload`")
        key = run.prompts if isinstance(run.prompts, str) else id(run.prompts)
        if run.prompts is not None and key not in read:
            read[key] = run.prompt_list()
        found.append(read.get(key))
    return found


def _resume(file: ResultsFile, prompts: list[list[Any] | None]) -> Progress:
    """Counts the rows that are there, and makes sure that they are this config's."""
    progress, current = Progress([0] * len(prompts)), 0
    for line, row in enumerate(file.rows(), start=1):
        number, index = row.get("run"), row.get("index")
        fits = type(number) is int and current <= number < len(prompts) and index == progress.done[number]
        if fits and (listed := prompts[row["run"]]) is not None:
            prompt = listed[row["index"]] if row["index"] < len(listed) else None
            fits = prompt is not None and (not isinstance(prompt, str) or prompt == row.get("prompt"))
        if not fits:
            raise InputError(f"{file.path}:{line}: this row is not from this config, so it cannot be resumed")
        current = row["run"]
        progress.done[current] += 1
        progress.failed += "error" in row
    if kept := sum(progress.done):
        tell(f"Resuming after {kept:,} rows.")
    return progress


def _print_row(row: Row, prompt: Any) -> None:
    if isinstance(prompt, dict) and "messages" in prompt:
        prompt = prompt["messages"][-1]["content"]
    lines = [f"[{row['index']}] {prompt}"]
    lines += [f"  -> {completion['text'] or completion['token_ids']}" for completion in row["outputs"]]
    say("\n".join(lines))


def _report_error(progress: Progress, row: Row) -> None:
    progress.failed += 1
    progress.shown_errors += 1
    if progress.shown_errors <= _ERRORS_SHOWN:
        tell(f"[{row['index']}] failed: {row['error']}")
