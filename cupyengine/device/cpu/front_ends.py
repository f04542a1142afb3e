"""The two ways from a `.cu` file to a library for the emulator, and the choice between them."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.array import CpuArray
from cupyengine.device.cpu.graphs import Work
from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.cpu.host_errors import wrong_for_any_compiler
from cupyengine.device.cpu.kernel import OWN_LINES, slot
from cupyengine.device.cpu.library import Library, plain_runtime
from cupyengine.device.cuda.nvrtc import nvrtc_missing
from cupyengine.device.kernel import MAX_THREADS
from cupyengine.device.ptx.compiler import load_module
from cupyengine.device.ptx.module import PtxKernel
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source, first_errors
from cupyengine.device.source.variables import with_dynamic_shared
from cupyengine.errors import CannotRunHere, KernelError

T = TypeVar("T")
BuildLibrary = Callable[[str, str, Sequence[str], Path], tuple[Path, Path]]
"""Takes the C++ compiler, the text, options and the file to blame. Gives the library and its runtime."""


def choose(compiler: str, source: Source, host: Callable[[], T], nvidia: Callable[[], T]) -> T:
    """With `auto`, NVIDIA's compiler has the last word on whatever the host's does not take."""
    if compiler == "nvidia":
        return nvidia()
    try:
        return host()
    except CompileError as error:
        if why := "`compiler: host` keeps it from NVIDIA's" if compiler == "host" else nvrtc_missing():
            if wrong_for_any_compiler(source, error.log):
                raise
            first = first_errors(error.log, 1).strip().removeprefix(f"{source.path.parent}/")
            raise CannotRunHere(f"the host's compiler knows only part of CUDA ({first}), and {why}") from None
    return nvidia()


def _build_plain(compiler: str, text: str, options: Sequence[str], origin: Path) -> tuple[Path, Path]:
    runtime = plain_runtime(compiler)
    return host_compiler.build(compiler, text, ("-O2", *options, str(runtime)), origin), runtime


class HostBuild:
    """The source compiled as C++, behind the headers in `cuda/emulator/`."""

    front_end, max_threads = "host", MAX_THREADS

    def __init__(
        self, cxx: str, source: Source, signature: Signature, arch: int, build: BuildLibrary = _build_plain
    ) -> None:
        options = (f"-D__CUDA_ARCH__={arch * 10}",)
        self.library = Library(*build(cxx, _as_cpp(source, signature), options, source.path))
        self.static_shared = self.library.thread_local_bytes

    def pack(self, arguments: Sequence[Any]) -> bytes:
        return b"".join([slot(value) for value in arguments])

    def run(self, launch: bytes, parameters: bytes) -> bytes | None:
        return self.library.run(launch, parameters)

    def work(self, launch: bytes, parameters: bytes, error: Callable[[bytes], KernelError]) -> Work:
        return self.library.node(launch, parameters, error)

    def constant(self, name: str) -> CpuArray:
        address, nbytes = (ctypes.c_uint64 * 2).in_dll(self.library.symbols, f"emu_constant_{name}")
        return CpuArray(np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address)))


class NvidiaBuild:
    """The source compiled by NVRTC, and its PTX translated."""

    front_end = "nvidia"

    def __init__(
        self, source: Source, signature: Signature, arch: int, sanitizer: Path | None = None
    ) -> None:
        self._module, symbol = load_module(source, signature.name, arch)
        self._signature = signature
        self.kernel = PtxKernel(self._module, symbol, sanitizer)
        self.library = self.kernel.library
        self.static_shared, self.max_threads = self.kernel.static_shared, self.kernel.max_threads

    def pack(self, arguments: Sequence[Any]) -> bytes:
        return self.kernel.pack(map(slot, arguments))

    def run(self, launch: bytes, parameters: bytes) -> bytes | None:
        return self.kernel.run(launch, parameters)

    def work(self, launch: bytes, parameters: bytes, error: Callable[[bytes], KernelError]) -> Work:
        if not self.kernel.globals:
            return self.library.node(launch, parameters, lambda failure: error(self.kernel.spell(failure)))

        def run() -> None:  # which first tells the library where this module's variables are
            if failure := self.run(launch, parameters):
                raise error(failure)

        return run

    def constant(self, name: str) -> CpuArray:
        variables = self._module.syntax.variables
        mangled = self._signature.mangled(name)  # a `static` one's is not known in advance
        named = (
            each.name for each in variables.values() if (each.space, each.source_name) == ("const", name)
        )
        if not (symbol := mangled if mangled in variables else next(named, None)):
            raise KernelError(f"{self._module.origin}: NVRTC has left out `{name}`, which no kernel reads")
        return CpuArray(self._module.globals.bytes_of(symbol))


def _as_cpp(source: Source, signature: Signature) -> str:
    constants = "".join(
        f"EMU_CONSTANT({name}, {signature.qualified(name)})\n" for name in signature.constants
    )
    module = f"{OWN_LINES}\nEMU_MODULE({signature.name})\n{constants}"
    # After the emulator's headers, whose own names a define such as `T` or `N` would otherwise replace.
    defines = "".join(f"#define {name} {value}\n" for name, value in source.defines.items())
    return f"{host_compiler.KERNEL_HEAD}{defines}{with_dynamic_shared(source.text)}\n{module}"
