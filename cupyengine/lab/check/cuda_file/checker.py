"""The worker's half of checking a stand-alone `.cu` file: it builds the program and runs it."""

import functools
import itertools
import os
import re
import shlex

from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.cuda.nvrtc import nvrtc_missing
from cupyengine.device.program.run import OutOfTime, Program
from cupyengine.device.sanitizer.watch import WHOLE_RUN, Finding
from cupyengine.device.source.signature import (
    defines_function,
    host_parameters,
    list_kernels,
    names_an_instance,
)
from cupyengine.device.source.sources import Source, load_source
from cupyengine.errors import InputError
from cupyengine.lab.check.cost import count_lines, file_resources
from cupyengine.lab.check.cuda_file import references
from cupyengine.lab.check.cuda_file.job import FileCheck, FileResult
from cupyengine.lab.check.cuda_file.progress import open_line
from cupyengine.lab.check.cuda_file.solve import SolveCase, solve_cases
from cupyengine.lab.check.user_code import time_limit
from cupyengine.lab.compare import Mismatch

BUILD_SECONDS = 600.0


@functools.cache
def _program(job: FileCheck) -> Program:
    source, progress = job.files.source, open_line(job.progress) if job.progress else None
    has_main, entry = defines_function(source, "main"), None
    if job.drives_solve or not has_main:
        entry = references.find_entry(source)
    if job.drives_solve and entry:
        _cases(job)
        return Program(job.files, entry.name, job.timeout, progress)
    if has_main and not job.drives_solve:
        return Program(job.files, "main", job.timeout, progress)
    lacks = f"{job.name} has no {'solve() or solution()' if job.drives_solve else 'main()'}"
    if entry:
        raise InputError(f"{lacks}, so {references.suggest(entry)}")
    if has_main:
        raise InputError(f"{lacks}; to run its main(), leave out --as and --reference")
    if (plugin := source.path.with_suffix(".py")).is_file():
        repeat = shlex.join(["cupyengine", "check", os.path.relpath(plugin)])
        raise InputError(f"{lacks}; if it is a plugin's kernel, run `{repeat}`")
    Program(job.files, None, job.timeout)  # says so if the file needs a GPU or does not compile
    raise InputError(
        f"{lacks}; to check a bare kernel, wrap it with `cupyengine new KIND NAME --from FILE.cu`"
    )


@functools.cache
def _cases(job: FileCheck) -> list[SolveCase]:
    entry = references.find_entry(job.files.source)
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
        return FileResult(str(error).replace(f"{job.files.paths[0].parent}/", ""))
    return FileResult()


def run_main(job: FileCheck) -> FileResult:
    program = _program(job)
    try:
        status = program.run_main(job.arguments)
        failure = (
            f"the sanitizer found nothing, but the program exits with status {status}" if status else None
        )
    except Finding as finding:
        failure = str(finding)
    except OutOfTime as error:
        return FileResult(unfinished=str(error))
    return _failed(job, failure) if failure else FileResult()


def _failed(job: FileCheck, failure: str) -> FileResult:
    program = _program(job)
    if doubt := program.built.doubt:
        raise InputError(f"{job.name} needs nvcc for a verdict: {doubt}. As it was built, {failure}")
    wants_arguments = not job.drives_solve and _wants_arguments(job, failure, program.launches)
    return FileResult(failure, wants_arguments=wants_arguments)


def _wants_arguments(job: FileCheck, failure: str, launches: int) -> bool:
    """Whether main() reads an argument that it was not given, and has ended as such a program would."""
    source = job.files.source
    vector = next(iter((host_parameters(source, "main") or ())[1:]), None)
    indices = re.findall(rf"\b{vector.name}\b(?:\s*\[\s*(\w+))?", source.text)[1:] if vector else []
    if not any(
        int(index) > len(job.arguments) if index.isdigit() else not job.arguments for index in indices
    ):
        return False
    null = re.search("host code: (it uses a null pointer|nothing catches .*null)", failure)
    return bool(null or (not launches and re.search("exits with status|assertion", failure)))


def run_case(job: FileCheck, index: int) -> FileResult:
    try:
        return FileResult(error=_cases(job)[index].check(_program(job)))
    except (Mismatch, Finding) as error:
        return _failed(job, str(error))
    except OutOfTime as error:
        return FileResult(unfinished=str(error))


def remarks(job: FileCheck) -> list[str]:
    program = _program(job)
    return program.take_remarks() + [
        f"kernel {kernel} is large, so {own.watched:,} of {own.blocks:,} thread blocks were watched in full: "
        "the first, the last, edges and some at random. "
        "In the others, races and reads of unwritten shared memory go unseen"
        for kernel, own in program.coverage.items()
    ]


def cost(job: FileCheck) -> list[str]:
    program = _program(job)
    counted = next(case for case in _cases(job) if case.counted) if job.drives_solve else None
    if not (kernels := list(program.counts.values())):
        return [f"No kernel was launched{f' for {counted}' if counted else ''}."]
    sampled = any(own.counted for own in program.coverage.values())
    lines = list(count_lines(kernels, counted.nbytes if counted and not sampled else None))
    if why := nvrtc_missing():
        lines.append(f"No registers or spills: {why}.")
    else:
        lines += _resources(job, list(program.counts))
    title = f"Counts, not timings, for {counted or 'the first launch of each kernel'}"
    return [
        f"{title}{', in the thread blocks that were watched' * sampled}:",
        *(f"  {line}" for line in lines),
    ]


def _resources(job: FileCheck, launched: list[str]) -> list[str]:
    lines = []
    for path in job.files.paths:
        source = load_source(path, {}, job.files.include_dirs)
        names = {kernel: name for kernel in launched if (name := _instance(source, kernel))}
        for name in names.values():
            table = file_resources(source, name, [*dict.fromkeys(names.values())])
            if _program(job).built.by_nvcc:  # which has accepted it, whatever NVRTC makes of the kernel alone
                table = list(itertools.takewhile(lambda line: "may not run" not in line, table))
            lines += table
        launched = [kernel for kernel in launched if kernel not in names]
    if launched:
        lines.append(f"No registers for {' or '.join(launched)}: the host code chooses the instance.")
    return lines


def _instance(source: Source, launched: str) -> str | None:
    """The kernel's full name, unless only the host code knows its template arguments."""
    plain, bracket, arguments = launched.partition("<")
    for full, template in list_kernels(source).items():
        if f"::{full}".endswith(f"::{plain.strip()}") and bool(template) == bool(bracket):
            return full + bracket + arguments if names_an_instance(source, arguments) else None
    return None
