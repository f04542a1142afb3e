"""NVRTC, NVIDIA's compiler as a library: compiles a kernel for a card that need not be there."""

import ctypes
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cupyengine.device.source.sources import Source, first_errors
from cupyengine.errors import KernelError
from cupyengine.extras import how_to_install

_AS_CUPY = ("--std=c++17", "-ftz=true", "-default-device")
_FROM_OTHER_WHEELS = ("crt/mma.h", "cub/cub.cuh")


class NvrtcError(KernelError):
    def __init__(self, source: Source, target: str, log: str) -> None:
        self.errors = re.sub(r"\((\d+)\):", r":\1:", first_errors(log))
        if "open source file" in log and not all(map(_has_header, _FROM_OTHER_WHEELS)):
            self.errors += f"\nSome of NVIDIA's headers are not installed; {how_to_install('nvidia')}"
        super().__init__(f"{source.path} does not compile for {target}:\n{self.errors}")


@dataclass(frozen=True)
class Output:
    symbol: str
    """The kernel's mangled name."""
    ptx: str
    binary: bytes
    log: str


@dataclass(frozen=True)
class Cubin:
    binary: bytes
    symbol: str
    registers: int
    spill_bytes: int
    stack_bytes: int
    static_shared: int


def nvrtc_missing() -> str | None:
    """Why NVRTC cannot be used here, if it cannot."""
    return None if _library_path() else f"NVIDIA's compiler is not installed; {how_to_install('nvidia')}"


def nvrtc_version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


@functools.cache
def include_options() -> tuple[str, ...]:
    """An `-I` for each folder of NVIDIA's headers, of the same release as NVRTC: mma.h, CUB and the rest."""
    if not (library := _library_path()):
        return ()
    root = library.resolve().parent.parent
    if root.name == "cuda_nvrtc":  # CUDA 12's wheels have a folder each
        folders = [root.parent / part / "include" for part in ("cuda_cccl", "cuda_runtime", "cuda_nvcc")]
    else:
        folders = [root / "include" / "cccl", root / "include"]
    if not any((folder / "cuda_fp16.h").exists() for folder in folders):
        from cuda.pathfinder import find_nvidia_header_directory

        folders = [Path(found) for found in map(find_nvidia_header_directory, ("cccl", "cudart")) if found]
    return tuple(f"-I{folder}" for folder in folders if folder.is_dir())


def compile_cubin(source: Source, name: str, arch: int) -> Cubin:
    """The machine code of the kernel `name` for sm_`arch`, with its registers and spills."""
    return compile_cubins(source, [name], arch)[0]


def compile_cubins(source: Source, names: Sequence[str], arch: int) -> list[Cubin]:
    """Several kernels of one file, for the price of one compile."""
    outputs = _compile(source, names, f"sm_{arch}", ["--ptxas-options=-v"])
    return [_cubin(source, name, output) for name, output in zip(names, outputs, strict=True)]


def compile_kernel(source: Source, name: str, target: str, options: Sequence[str]) -> Output:
    """Compiles as CuPy would. A `target` of compute_XX stops at PTX, and sm_XX goes on to machine code."""
    return _compile(source, [name], target, options)[0]


def _cubin(source: Source, name: str, output: Output) -> Cubin:
    report = output.log.partition(f"Compiling entry function '{output.symbol}'")[2]
    report = report.partition("Compiling entry function")[0]
    if "registers" not in report:
        raise KernelError(f"NVRTC gave no resource report for {name} in {source.path}")

    def figure(unit: str) -> int:
        return int(match[1]) if (match := re.search(rf"(\d+) {unit}", report)) else 0

    units = ("registers", "bytes spill stores", "bytes stack frame", "bytes smem")
    return Cubin(output.binary, output.symbol, *map(figure, units))


def _compile(source: Source, names: Sequence[str], target: str, options: Sequence[str]) -> list[Output]:
    nvrtc, program = _library(), ctypes.c_void_p()
    words = [f"-arch={target}", *_AS_CUPY, *include_options(), *options, *source.options]

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    def text(what: str) -> str:
        return fetch(what).rstrip(b"\0").decode(errors="replace")

    def symbol(name: str) -> str:
        lowered = ctypes.c_char_p()
        nvrtc.nvrtcGetLoweredName(program, name.encode(), ctypes.byref(lowered))
        return (lowered.value or b"").decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.text.encode(), bytes(source.path), 0, None, None)
    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        if nvrtc.nvrtcCompileProgram(
            program, len(words), (ctypes.c_char_p * len(words))(*map(str.encode, words))
        ):
            raise NvrtcError(source, target, text("ProgramLog"))
        module = text("PTX"), fetch("CUBIN"), text("ProgramLog")
        return [Output(symbol(name), *module) for name in names]
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _has_header(name: str) -> bool:
    return any(Path(option.removeprefix("-I"), name).exists() for option in include_options())


@functools.cache
def _library_path() -> Path | None:
    """The same one that CuPy finds."""
    try:
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    except ImportError:
        return None
    try:
        return Path(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except DynamicLibNotFoundError:
        return None


@functools.cache
def _library() -> ctypes.CDLL:
    if why := nvrtc_missing():
        raise KernelError(why)
    return ctypes.CDLL(str(_library_path()))
