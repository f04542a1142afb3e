"""Chooses a program's compiler: the host's where it can, and nvcc where it must."""

from collections import Counter
from dataclasses import dataclass

from cupyengine.device.cards import CONSTANT_LIMIT, STATIC_SHARED_LIMIT
from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.program.files import ProgramFiles
from cupyengine.device.program.host_build import build_on_host
from cupyengine.device.program.nvcc import nvcc_missing
from cupyengine.device.program.nvcc_build import NvccWatch, build_with_nvcc
from cupyengine.device.program.refusals import explain_failure
from cupyengine.device.sanitizer.watch import Finding, Watch, sanitizer_missing
from cupyengine.device.source.qualifiers import misplaced_call
from cupyengine.device.source.variables import list_constants
from cupyengine.errors import InputError


@dataclass(frozen=True)
class Built:
    watch: Watch
    remarks: list[str]
    doubt: str | None
    """Why a failure may be the fault of this build, and not of the program."""

    @property
    def by_nvcc(self) -> bool:
        return isinstance(self.watch, NvccWatch)


def build_program(files: ProgramFiles, entry: str | None) -> Built:
    """Raises CompileError or Finding only if the program is wrong."""
    compiler = host_compiler.find_compiler()
    if (why := sanitizer_missing()) or not compiler:
        raise InputError(f"cannot run {files.paths[0].name}: {why}")
    no_nvcc = "Leave out `--compiler host` to use it" if files.compiler == "host" else nvcc_missing()
    if files.compiler == "nvidia" and no_nvcc:
        raise InputError(f"--compiler nvidia needs nvcc for a whole program. {no_nvcc}")
    absent = list[str]()
    try:
        if no_nvcc:
            watch = _on_host(compiler, files, entry, absent)
        else:
            watch = _with_either(compiler, files, entry, absent)
    except CompileError as error:
        raise explain_failure(files.source, error, absent, no_nvcc) from None
    remarks = [f"{header} was not found, and nothing from it is needed" for header in absent]
    doubt = f"the host compiler defines __CUDA_ARCH__ for host code too. {no_nvcc}"
    return Built(watch, remarks, doubt if no_nvcc and _has_two_sides(files) else None)


def _has_two_sides(files: ProgramFiles) -> bool:
    """Whether a function may differ between the host and the device, and so has to be compiled twice."""
    text = files.source.text
    return "__host__" in text and "__CUDA_ARCH__" in text


def _with_either(compiler: str, files: ProgramFiles, entry: str | None, absent: list[str]) -> Watch:
    """nvcc has the last word on whatever the host's compiler, or our reading of the qualifiers, refuses."""
    finding = None
    if files.compiler == "auto" and not _has_two_sides(files):
        try:
            return _on_host(compiler, files, entry, absent)
        except CompileError:
            absent.clear()
        except Finding as refused:
            finding = refused
    try:
        return build_with_nvcc(compiler, files, entry, absent)
    except CompileError as error:
        raise finding or error from None


def _on_host(compiler: str, files: ProgramFiles, entry: str | None, absent: list[str]) -> Watch:
    watch = build_on_host(compiler, files, entry, absent)
    _check_static_sizes(watch)
    if fault := next(filter(None, map(misplaced_call, files.units)), None):
        raise Finding(fault)
    return watch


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
