"""A PTX module, loaded as a driver would: kernels for the emulator, and the variables that they share."""

import ctypes
import functools
import re
import threading
from collections.abc import Iterable
from pathlib import Path

from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.library import NO_COMPILER, Library, pack_launch, plain_runtime
from cupyengine.device.kernel import MAX_THREADS, Dim3
from cupyengine.device.ptx.parser import parse
from cupyengine.device.ptx.storage import Globals
from cupyengine.device.ptx.syntax import own_line
from cupyengine.device.ptx.translate import translate
from cupyengine.errors import KernelError
from cupyengine.paths import CUDA_DIR

PTX_DIR = CUDA_DIR / "ptx"

# NVIDIA's compiler has already optimised the code, so the host's has only to allocate registers.
OPTIONS = ("-Og", "-fwrapv", "-ffp-contract=off", "-fno-exceptions", "-fno-plt", f"-I{PTX_DIR}")
SANITIZED_OPTIONS = (*OPTIONS, "-DEMU_SANITIZE", "-gdwarf-4", "-g1")

_EXPORTS = """
emu::Module emu_module = {unit::entry0, unit::static_shared};
EMU_API char** const emu_globals = unit::globals;
"""
_PLACE = re.compile(rb"@<(\d+)>")
_launching = threading.Lock()


class PtxModule:
    """Owns the module's global and constant memory. `origin` is what messages call it."""

    def __init__(self, text: str, origin: str) -> None:
        self.origin = origin
        self.syntax = parse(text)
        self.globals = Globals(self.syntax)
        self._kernels: dict[str, PtxKernel] = {}

    def kernel(self, name: str) -> "PtxKernel":
        if name not in self._kernels:
            self._kernels[name] = PtxKernel(self, name)
        return self._kernels[name]

    def symbol(self, name: str) -> tuple[int, int]:
        """The address and size of a `.global` or `.const` variable."""
        memory = self.globals.bytes_of(name)
        return memory.ctypes.data, memory.nbytes


class PtxKernel:
    """One entry, translated. It is compiled when first needed, and linked to `sanitizer` if that is given."""

    def __init__(self, module: PtxModule, name: str, sanitizer: Path | None = None) -> None:
        self._name, self._origin, self._sanitizer = name, module.origin, sanitizer
        self._translation = translate(module.syntax, [name], module.origin, sanitized=bool(sanitizer))
        self.unit, entry = self._translation.unit, module.syntax.functions[name]
        self.parameters = entry.layout()
        self.static_shared = self.unit.static_shared
        self.max_threads = entry.max_threads or MAX_THREADS
        self.globals = {each: module.globals.bytes_of(each.name) for each in self.unit.globals}
        self._addresses = b"".join(each.ctypes.data.to_bytes(8, "little") for each in self.globals.values())

    @functools.cached_property
    def library(self) -> Library:
        if not (compiler := host_compiler.find_compiler()):
            raise KernelError(f"cannot run {self._origin}: {NO_COMPILER}")
        runtime = self._sanitizer or plain_runtime(compiler)
        text = (
            f"#include <ptx.h>  // {host_compiler.folder_digest(PTX_DIR)}\n{self._translation.text}{_EXPORTS}"
        )
        options = (*(SANITIZED_OPTIONS if self._sanitizer else OPTIONS), str(runtime))
        return Library(
            host_compiler.build(compiler, text, options, f"the translation of {self._origin}"), runtime
        )

    def pack(self, values: Iterable[bytes]) -> bytes:
        """Lays out the bytes of each argument as the kernel's parameters are. Any excess is cut off."""
        packed = b""
        for (offset, nbytes), value in zip(self.parameters, values, strict=True):
            packed = packed.ljust(offset, b"\0") + value[:nbytes]
        return packed

    def launch(self, grid: Dim3, block: Dim3, shared: int, parameters: bytes) -> None:
        """Runs it now. `parameters` come from `pack`, and pointers are the host's."""
        if failure := self.run(pack_launch(grid, block, shared), parameters):
            raise KernelError(f"{self._origin}: kernel {self._name}: {failure.decode(errors='replace')}")

    def run(self, launch: bytes, parameters: bytes) -> bytes | None:
        library = self.library
        with _launching:  # modules with the same code share a library, but not their variables
            if self._addresses:
                table = ctypes.c_void_p.in_dll(library.symbols, "emu_globals")
                ctypes.memmove(table, self._addresses, len(self._addresses))
            failure = library.run(launch, parameters)
        return failure and self.spell(failure)

    def spell(self, failure: bytes) -> bytes:
        """With a file and line for each place's number."""
        return _PLACE.sub(self._place, failure)

    def _place(self, number: re.Match[bytes]) -> bytes:
        return (own_line(list(self.unit.places)[int(number[1]) - 1]) or self._origin).encode()
