"""Checks a stand-alone `.cu` file: its own `main()`, or its `solve()` against a reference."""

import functools
import textwrap
from dataclasses import dataclass
from pathlib import Path

from cupyengine.device.host_compiler import CompileError
from cupyengine.device.nvrtc import nvrtc_missing
from cupyengine.device.program import Program
from cupyengine.device.sanitizer import WHOLE_RUN, Finding
from cupyengine.device.signature import defines_function, host_parameters, list_kernels, names_an_instance
from cupyengine.device.sources import Source, load_program, load_source
from cupyengine.errors import InputError
from cupyengine.lab.check import references
from cupyengine.lab.check.cost import count_lines, file_resources
from cupyengine.lab.check.job import patience
from cupyengine.lab.check.solve import SolveCase, solve_cases
from cupyengine.lab.check.worker import Lost, Worker, time_limit
from cupyengine.lab.compare import Mismatch
from cupyengine.terminal import say


@dataclass(frozen=True)
class FileJob:
    path: Path
    kind: str | None
    reference: Path | None
    timeout: float

    @property
    def drives_solve(self) -> bool:
        return bool(self.kind or self.reference)


@dataclass(frozen=True)
class _Result:
    failure: str | None = None
    error: float = 0.0


def check_file(job: FileJob) -> bool:
    """Whether it passed. Raises InputError if it cannot be run here."""
    summary, lines, seconds = "", list[str](), patience(job.timeout)
    with Worker() as worker:
        case = None
        try:
            result = worker.call(seconds, _prepare, job)
            if not result.failure and job.drives_solve:
                cases, worst = worker.call(seconds, _case_names, job), 0.0
                for index, case in enumerate(cases):  # noqa: B007
                    worker.take_output()
                    if (result := worker.call(seconds, _run_case, job, index)).failure:
                        break
                    worst = max(worst, result.error)
                summary = f"{len(cases)} cases agree with the reference; worst relative error {worst:.1e}"
            elif not result.failure:
                result = worker.call(seconds, _run_main, job)
                summary = "main() returned 0"
            lines = [] if result.failure else worker.call(seconds, _cost, job)
        except Lost as lost:
            result = _Result(str(lost))
    printed = worker.take_output()

    if printed and (result.failure or not job.drives_solve):
        say(f"{job.path.name} printed (any time in it is the CPU device's, and says nothing of a GPU):")
        say(textwrap.indent(printed, "  ") + "\n")
    if result.failure:
        say(f"FAIL {job.path.name}")
        say((f"Smallest failing case: {case}\n" if case else "") + result.failure, 2)
        return False
    say(f"PASS {job.path.name}: {summary}, and the sanitizer found nothing")
    for line in lines:
        say(line, 2)
    return True


# The rest runs in the worker.


@functools.cache
def _program(job: FileJob) -> Program:
    source, entry = load_program(job.path), "solve" if job.drives_solve else "main"
    if not defines_function(source, entry):
        Program(source, None, job.timeout)  # says so if the file needs a GPU or does not compile
        raise InputError(f"{job.path} has no {entry}(); {_advice(source)}")
    if job.drives_solve:
        _cases(job)
    return Program(source, entry, job.timeout)


def _advice(source: Source) -> str:
    if defines_function(source, "solve"):
        return "to check its solve(), add `--as conv1d` or `--reference FILE.py`"
    if defines_function(source, "main"):
        return "to run its main(), leave out --as and --reference"
    return "to check a bare kernel, wrap it with `cupyengine new KIND NAME --from FILE.cu`"


@functools.cache
def _cases(job: FileJob) -> list[SolveCase]:
    reference = references.from_file(job.reference) if job.reference else references.built_in(job.kind or "")
    with time_limit(WHOLE_RUN * job.timeout):
        return solve_cases(reference, host_parameters(load_program(job.path), "solve") or ())


def _case_names(job: FileJob) -> list[str]:
    return [str(case) for case in _cases(job)]


def _prepare(job: FileJob) -> _Result:
    try:
        _program(job)
    except (CompileError, Finding) as error:
        return _Result(str(error).replace(f"{job.path.parent}/", ""))
    return _Result()


def _run_main(job: FileJob) -> _Result:
    try:
        status = _program(job).run_main()
    except Finding as finding:
        return _Result(str(finding))
    return _Result(
        f"the sanitizer found nothing, but the program exits with status {status}" if status else None
    )


def _run_case(job: FileJob, index: int) -> _Result:
    case = _cases(job)[index]
    try:
        return _Result(error=case.check(_program(job), count=case.counted))
    except (Mismatch, Finding) as error:
        return _Result(str(error))


def _cost(job: FileJob) -> list[str]:
    kernels = list(_program(job).counts.values())
    if not kernels:
        return ["No kernel was launched."]
    counted = next(case for case in _cases(job) if case.counted) if job.drives_solve else None
    lines = list(count_lines(kernels, counted.nbytes if counted else None))
    if why := nvrtc_missing():
        lines.append(f"No registers or spills: {why}.")
    else:
        source = load_source(job.path, {})
        names = {counts.kernel: _instance(source, counts.kernel) for counts in kernels}
        lines += file_resources(source, list(filter(None, names.values())))
        if unnamed := [launched for launched, name in names.items() if not name]:
            lines.append(f"No registers for {' or '.join(unnamed)}: the host code chooses the instance.")
    title = f"Counts, not timings, for {counted or 'the first launch of each kernel'}:"
    return [title, *(f"  {line}" for line in lines)]


def _instance(source: Source, launched: str) -> str | None:
    """The kernel's full name, unless only the host code knows its template arguments."""
    plain, bracket, arguments = launched.partition("<")
    for full, template in list_kernels(source).items():
        if f"::{full}".endswith(f"::{plain.strip()}") and bool(template) == bool(bracket):
            return full + bracket + arguments if names_an_instance(source, arguments) else None
    return None
