"""A `.cu` file compiled as C++, and launched on the emulator in `cuda/emulator/`."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cupyengine.device.cards import STATIC_SHARED_LIMIT
from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.array import CpuArray, address_of
from cupyengine.device.cpu.needs_gpu import blaming_the_cpu
from cupyengine.device.kernel import MAX_THREADS, Dim3
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source
from cupyengine.device.source.variables import with_dynamic_shared
from cupyengine.errors import KernelError
from cupyengine.paths import cache_dir

_LAUNCH = struct.Struct("=8I")  # struct Launch in abi.h
OWN_LINES = '#line 1 "<cupyengine>"'  # so that what is added to a file is not taken for part of it

Submit = Callable[[Callable[[], None], Sequence[Any]], None]
"""Takes a launch and its arguments, and either runs it or records it in a graph."""


class CpuKernel:
    max_threads = MAX_THREADS

    def __init__(
        self, compiler: str, source: Source, signature: Signature, arch: int, reverse: bool, submit: Submit
    ) -> None:
        options = (f"-D__CUDA_ARCH__={arch * 10}",)
        with blaming_the_cpu(source, signature.name):
            library, runtime = self._build(compiler, _as_cpp(source, signature), options, source.path)
        self._library = host_compiler.load(library)
        self._name = f"{source.path.name}: kernel {signature.name}"
        self._reverse = reverse
        self._submit = submit

        self._module = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(self._library, "emu_module")))
        self._launch = host_compiler.load(runtime).emu_launch
        self._launch.restype = ctypes.c_char_p
        self.static_shared = self._open(source, library, runtime)
        if self.static_shared > STATIC_SHARED_LIMIT:
            raise KernelError(
                f"{self._name}: {self.static_shared} bytes of static shared memory are above the limit "
                f"of {STATIC_SHARED_LIMIT}; use `extern __shared__`"
            )

    def launch(self, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Any]) -> None:
        launch = _LAUNCH.pack(*grid, *block, shared, self._reverse)
        slots = b"".join([slot(value) for value in arguments])
        self._submit(self._runner(launch, slots, arguments), arguments)

    def constant(self, name: str) -> CpuArray:
        address, nbytes = (ctypes.c_uint64 * 2).in_dll(self._library, f"emu_constant_{name}")
        return CpuArray(np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address)))

    def _build(self, compiler: str, text: str, options: Sequence[str], origin: Path) -> tuple[Path, Path]:
        """The kernel's library, and the runtime that it is linked to."""
        runtime = _build_runtime(compiler, cache_dir())
        return host_compiler.build(compiler, text, ("-O2", *options, str(runtime)), origin), runtime

    def _open(self, source: Source, library: Path, runtime: Path) -> int:
        """Returns the bytes of static shared memory."""
        return int(host_compiler.load(runtime).emu_open(self._module))

    def _runner(self, launch: bytes, slots: bytes, arguments: Sequence[Any]) -> Callable[[], None]:
        def run() -> None:
            if failure := self._launch(self._module, launch, slots):
                raise KernelError(f"{self._name}: {failure.decode(errors='replace')}")

        return run


def slot(value: Any) -> bytes:
    """Every argument travels in eight bytes."""
    if type(value) is CpuArray:
        return address_of(value).to_bytes(8, "little")
    return bytes(8) if value is None else value.tobytes().ljust(8, b"\0")


def _as_cpp(source: Source, signature: Signature) -> str:
    constants = "".join(
        f"EMU_CONSTANT({name}, {signature.qualified(name)})\n" for name in signature.constants
    )
    module = f"{OWN_LINES}\nEMU_MODULE({signature.name})\n{constants}"
    # After the emulator's headers, whose own names a define such as `T` or `N` would otherwise replace.
    defines = "".join(f"#define {name} {value}\n" for name, value in source.defines.items())
    return f"#include <emulator.h>\n{defines}{with_dynamic_shared(source.text)}\n{module}"


@functools.cache
def _build_runtime(compiler: str, _cache: Path) -> Path:
    text = "#include <runtime.cpp>\n#include <crashes.cpp>\n"
    return host_compiler.build(compiler, text, ("-O3", "-pthread"), "the CPU device's runtime")
