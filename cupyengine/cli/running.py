"""What `run` does: each run's jobs through an engine, and their rows to a file or the terminal."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cupyengine.config.generation_config import describe
from cupyengine.engine.build import Hardware, load
from cupyengine.engine.stats import EngineStats
from cupyengine.extras import require_extra
from cupyengine.io.progress import progress_bar
from cupyengine.io.terminal import say, tell
from cupyengine.paths import user_path
from cupyengine.runs.jobs import Job, run_jobs
from cupyengine.runs.results_file import Existing, ResultsFile
from cupyengine.runs.resuming import KeptRows, Prompts, Row
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.summary import describe_axes, summarise

if TYPE_CHECKING:
    from cupyengine.lab.profile.command import Profiles

_Work = Generator[Row, None, tuple[EngineStats, Hardware] | None]
"""Yields rows, and returns their figures unless there was nothing left to do."""

_ERRORS_SHOWN = 10


def run_all(
    runs: Sequence[RunConfig],
    output: Path | None,
    stats: Path | None,
    existing: Existing,
    profile: Path | None = None,
) -> int:
    """Returns how many requests failed."""
    prompts = _read_prompts(runs)
    for run in runs:
        _check_replicas(run)
        if profile and run.uses_ray:
            raise run.error(
                (), "--profile is for one engine in this process; leave out `replicas` and `ray_address`"
            )
    with ExitStack() as files, _noting_interrupt(output):
        rows_file, stats_file = (
            files.enter_context(ResultsFile(path, existing, "--resume or --overwrite")) if path else None
            for path in (output, stats)
        )
        profiles = None
        if profile:
            from cupyengine.lab.profile.command import Profiles

            profiles = files.enter_context(Profiles(profile, overwrite=existing == "overwrite"))
        kept, failed = KeptRows(runs, prompts), 0
        if rows_file:
            kept.read(rows_file)
        if any(kept.done):
            tell(f"Resuming after {sum(kept.done):,} rows.")
        if kept.unverified:
            tell(f"{kept.unverified:,} of them do not say what their prompt was, so they were not checked.")
        for number, (run, listed) in enumerate(zip(runs, prompts, strict=True)):
            if kept.finishes(number):
                continue
            if len(runs) > 1:
                tell(f"\nRun {number + 1} of {len(runs)}: {describe_axes(run.axes)}")
            rows = _rows(run, listed, kept.done[number], stats_file, profiles)
            for row in files.enter_context(closing(rows)):  # so that a failed write stops Ray too
                if rows_file:
                    rows_file.write(kept.stamped(number, row))
                if "error" in row:
                    if (failed := failed + 1) <= _ERRORS_SHOWN:
                        tell(f"[{row['index']}] failed: {row['error']}")
                elif not rows_file and listed is not None:
                    _print_row(row, listed[row["index"]])
    if failed := failed + kept.failed:
        tell(f"{failed:,} request{'s' * (failed > 1)} failed.")
    return failed


@contextmanager
def _noting_interrupt(output: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if output and user_path(output).is_file():
            tell(f"Interrupted. The rows in {output} are whole, and --resume computes the rest.")
        raise


def _rows(
    run: RunConfig, prompts: Prompts, done: int, stats: ResultsFile | None, profiles: "Profiles | None"
) -> Generator[Row, None, None]:
    """The run's rows from `done` on. Then it prints the summary, and records the stats."""
    work = _on_replicas(run, prompts, done) if run.uses_ray else _on_one_engine(run, prompts, done, profiles)
    if figures := (yield from work):
        tell("\n" + summarise(*figures))
        if stats:
            figures[0].options |= run.work()
            stats.write(figures[0].as_dict())
    if profiles:
        profiles.finish()


def _on_one_engine(run: RunConfig, prompts: Prompts, done: int, profiles: "Profiles | None") -> _Work:
    loaded = profiles.load(run) if profiles else load(run.options(), registry=run.registry)
    engine = loaded.engine
    given = run.sampling.model_fields_set
    if unused := {key: value for key, value in loaded.sampling_defaults.items() if key not in given}:
        tell(f"The model suggests {describe(unused)}. `run` takes only what the config has under `sampling`.")
    jobs = _jobs(
        run, prompts, done, lambda: (engine.input_processor.vocab_size, engine.options["max_model_len"])
    )
    if done and not jobs:
        return None
    with progress_bar(len(jobs)) as advance:
        yield from (
            outcome.row() for outcome in run_jobs(engine, jobs, loaded.chat_template, on_step=advance)
        )
    return engine.stats, loaded.hardware


def _on_replicas(run: RunConfig, prompts: Prompts, done: int) -> _Work:
    from cupyengine.serve.ray.replicas import Replicas

    with Replicas.start(run) as replicas:
        jobs = _jobs(run, prompts, done, replicas.sizes)
        if not jobs:
            return None
        with progress_bar(len(jobs)) as advance:
            yield from replicas.rows(jobs, advance)
        return replicas.stats()


def _jobs(run: RunConfig, prompts: Prompts, done: int, sizes: Callable[[], tuple[int, int]]) -> Sequence[Job]:
    """`sizes` gives the vocabulary's size and `max_model_len`, which a workload needs."""
    if prompts is not None:
        return [Job(index, prompts[index], run.sampling) for index in range(done, len(prompts))]
    from cupyengine.runs.workloads import workload_jobs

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
        from cupyengine.runs.workloads import parse_workload

        workload = parse_workload(run).model_dump()
        if workload.get("rate") or workload.get("arrivals") == "trace":
            key = "rate" if workload.get("rate") else "arrivals"
            problem = f"workload.{key}: replicas take their work in bulk, so they cannot keep arrival times"
            raise run.error(("workload", key), problem)


def _read_prompts(runs: Sequence[RunConfig]) -> list[Prompts]:
    """Each run's prompts, or None for a workload. A bad file is found before any model loads."""
    read: dict[Any, list[Any]] = {}
    found: list[Prompts] = []
    for run in runs:
        if run.prompts is None and run.workload is None:
            raise run.error((), "there is nothing to run; give `prompts` or `workload`")
        key = run.prompts if isinstance(run.prompts, str) else id(run.prompts)
        if run.prompts is not None and key not in read:
            read[key] = run.prompt_list()
        found.append(read.get(key))
    return found


def _print_row(row: Row, prompt: Any) -> None:
    if isinstance(prompt, dict) and "messages" in prompt:
        prompt = prompt["messages"][-1].get("content")
    lines = [f"[{row['index']}] {prompt}"]
    lines += [f"  -> {completion['text'] or completion['token_ids']}" for completion in row["outputs"]]
    say("\n".join(lines))
