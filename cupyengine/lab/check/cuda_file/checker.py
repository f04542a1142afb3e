"""The worker's half of checking a stand-alone `.cu` file: it builds the program and runs it."""

import functools
import os
import shlex
from dataclasses import dataclass

from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.cuda.nvrtc import nvrtc_missing
from cupyengine.device.sanitizer.program import Program
from cupyengine.device.sanitizer.watch import WHOLE_RUN, Finding
from cupyengine.device.source.signature import (
    defines_function,
    list_kernels,
    names_an_instance,
)
from cupyengine.device.source.sources import Source, load_program, load_source
from cupyengine.errors import InputError
from cupyengine.lab.check.cost import count_lines, file_resources
from cupyengine.lab.check.cuda_file import references
from cupyengine.lab.check.cuda_file.solve import SolveCase, solve_cases
from cupyengine.lab.check.messages import FileCheck
from cupyengine.lab.check.user_code import time_limit
from cupyengine.lab.compare import Mismatch


@dataclass(frozen=True)
class FileResult:
    failure: str | None = None
    error: float = 0.0


@functools.cache
def _program(job: FileCheck) -> Program:
    source = load_program(job.path)
    has_main, entry = defines_function(source, "main"), None
    if job.drives_solve or not has_main:
        entry = references.find_entry(source)
    if job.drives_solve and entry:
        _cases(job)
        return Program(source, entry.name, job.timeout)
    if has_main and not job.drives_solve:
        return Program(source, "main", job.timeout)
    lacks = f"{job.path.name} has no {'solve() or solution()' if job.drives_solve else 'main()'}"
    if entry:
        raise InputError(f"{lacks}, so {references.suggest(entry)}")
    if has_main:
        raise InputError(f"{lacks}; to run its main(), leave out --as and --reference")
    if (plugin := job.path.with_suffix(".py")).is_file():
        repeat = shlex.join(["cupyengine", "check", os.path.relpath(plugin)])
        raise InputError(f"{lacks}; if it is a plugin's kernel, run `{repeat}`")
    Program(source, None, job.timeout)  # says so if the file needs a GPU or does not compile
    raise InputError(
        f"{lacks}; to check a bare kernel, wrap it with `cupyengine new KIND NAME --from FILE.cu`"
    )


@functools.cache
def _cases(job: FileCheck) -> list[SolveCase]:
    entry = references.find_entry(load_program(job.path))
    assert entry
    reference = (
        references.from_file(job.reference) if job.reference else references.built_in(job.kind or "", entry)
    )
    with time_limit(WHOLE_RUN * job.timeout):
        return solve_cases(reference, entry)


def case_names(job: FileCheck) -> list[str]:
    return [str(case) for case in _cases(job)]


def prepare(job: FileCheck) -> FileResult:
    try:
        _program(job)
    except (CompileError, Finding) as error:
        return FileResult(str(error).replace(f"{job.path.parent}/", ""))
    return FileResult()


def run_main(job: FileCheck) -> FileResult:
    try:
        status = _program(job).run_main()
    except Finding as finding:
        return FileResult(str(finding))
    return FileResult(
        f"the sanitizer found nothing, but the program exits with status {status}" if status else None
    )


def run_case(job: FileCheck, index: int) -> FileResult:
    try:
        return FileResult(error=_cases(job)[index].check(_program(job)))
    except (Mismatch, Finding) as error:
        return FileResult(str(error))


def cost(job: FileCheck) -> list[str]:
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
