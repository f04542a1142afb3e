"""Chooses a program's compiler: the host's where it can, and nvcc where it must."""

from collections import Counter

from cupyengine.device.cards import CONSTANT_LIMIT, STATIC_SHARED_LIMIT
from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.program.files import ProgramFiles
from cupyengine.device.program.host_build import build_on_host
from cupyengine.device.program.refusals import explain_failure
from cupyengine.device.sanitizer.watch import Finding, Watch, sanitizer_missing
from cupyengine.device.source.qualifiers import misplaced_call
from cupyengine.device.source.variables import list_constants
from cupyengine.errors import InputError


def build_program(files: ProgramFiles, entry: str | None) -> tuple[Watch, list[str]]:
    """With remarks on the build. Raises CompileError or Finding only if the program is wrong."""
    compiler, absent = host_compiler.find_compiler(), list[str]()
    if (why := sanitizer_missing()) or not compiler:
        raise InputError(f"cannot run {files.paths[0].name}: {why}")
    try:
        watch = build_on_host(compiler, files, entry, absent)
    except CompileError as error:
        raise explain_failure(files.source, error, absent, "This version cannot use nvcc") from None
    _check_static_sizes(watch)
    if fault := next(filter(None, map(misplaced_call, files.units)), None):
        raise Finding(fault)
    return watch, [f"{header} was not found, and nothing from it is needed" for header in absent]


def _check_static_sizes(watch: Watch) -> None:
    """nvcc would refuse these."""
    source, sizes = watch.source, Counter[tuple[str, int]]()
    constants = list_constants(source)
    for variable in watch.variables:
        if variable.shared:
            owner = variable.full_name.rpartition("::")[0] or variable.name
            sizes[f"static shared memory in {owner}", STATIC_SHARED_LIMIT] += variable.nbytes
        elif variable.name in constants:
            sizes["__constant__ memory", CONSTANT_LIMIT] += variable.nbytes
    for (what, limit), nbytes in sizes.items():
        if nbytes > limit:
            raise Finding(f"{source.path.name}: {nbytes} bytes of {what} are above the limit of {limit}")
