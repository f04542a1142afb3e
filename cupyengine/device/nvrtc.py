"""Compiles a kernel for a card that is not there, to see its registers, spills and machine code."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cupyengine.device.sources import Source, first_errors
from cupyengine.errors import KernelError


@dataclass(frozen=True)
class Cubin:
    binary: bytes
    symbol: str
    registers: int
    spill_bytes: int
    stack_bytes: int
    static_shared: int

    def sass(self) -> str:
        return self._dump("nvdisasm", "--print-code")

    def parameter_sizes(self) -> list[int]:
        section = self._dump("cuobjdump", "--dump-elf").split(f"\n.nv.info.{self.symbol}\n")[1]
        found = re.findall(
            r"Ordinal\s*:\s*(\w+)\s+Offset\s*:\s*\w+\s+Size\s*:\s*(\w+)", section.split("\n.nv")[0]
        )
        return [size for _, size in sorted((int(index, 16), int(size, 16)) for index, size in found)]

    def _dump(self, tool: str, flag: str) -> str:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.binary)
            file.flush()
            command = [_find_tool(tool), flag, file.name]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def nvrtc_missing() -> str | None:
    """Why NVRTC cannot be used here, if it cannot."""
    try:
        import cupy

        cupy.cuda.nvrtc.getVersion()
    except Exception:  # the loader's error differs between CuPy releases
        return "NVRTC is not installed; it comes with the dev, cuda12 and cuda13 extras"
    return None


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


def _find_tool(name: str) -> str:
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels.submodule_search_locations if wheels else None) or []
    found = [str(path) for folder in folders for path in Path(folder).glob(f"*/bin/{name}")]
    if tool := next(iter(found), None) or shutil.which(name):
        return tool
    raise KernelError(f"{name} is not installed; it comes with the dev extra")
