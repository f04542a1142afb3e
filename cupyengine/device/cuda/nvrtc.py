"""Compiles a kernel for a card that is not there, to see its registers and spills."""

import re
from dataclasses import dataclass

from cupyengine.device.source.sources import Source, first_errors
from cupyengine.errors import KernelError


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
    try:
        import cupy

        cupy.cuda.nvrtc.getVersion()
    except Exception:  # the loader's error differs between CuPy releases
        return "NVRTC is not installed; it comes with the dev, cuda12 and cuda13 extras"
    return None


def nvrtc_version() -> str:
    from cupy.cuda import nvrtc

    return "{}.{}".format(*nvrtc.getVersion())


def compile_cubin(source: Source, name: str, arch: int) -> Cubin:
    """Compiles the kernel `name` with the options that CuPy would use on an sm_`arch` card."""
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda import nvrtc

    headers = find_nvidia_header_directory("cudart")
    options = [f"-arch=sm_{arch}", "--std=c++17", "-ftz=true", "-default-device", f"-I{headers}"]
    program = nvrtc.createProgram(source.text, source.path.name, [], [])
    try:
        nvrtc.addNameExpression(program, name)
        try:
            nvrtc.compileProgram(program, [*options, "--ptxas-options=-v", *source.options])
        except nvrtc.NVRTCError:
            errors = first_errors(nvrtc.getProgramLog(program))
            raise KernelError(f"{source.path} does not compile for sm_{arch}:\n{errors}") from None
        symbol = nvrtc.getLoweredName(program, name)
        log = nvrtc.getProgramLog(program).partition(f"Compiling entry function '{symbol}'")[2]
        binary = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte
    finally:
        nvrtc.destroyProgram(program)

    report = log.partition("Compiling entry function")[0]
    if "registers" not in report:
        raise KernelError(f"NVRTC gave no resource report for {name} in {source.path}")

    def figure(unit: str) -> int:
        return int(match[1]) if (match := re.search(rf"(\d+) {unit}", report)) else 0

    units = ("registers", "bytes spill stores", "bytes stack frame", "bytes smem")
    return Cubin(binary, symbol, *map(figure, units))
