"""A kernel as either front end leaves it: a shared library, linked to the emulator in `cuda/emulator/`."""

import ctypes
import functools
import struct
from pathlib import Path

from cupyengine.device.cpu import host_compiler
from cupyengine.device.kernel import Dim3
from cupyengine.paths import cache_dir

NO_COMPILER = "no C++ compiler was found; install g++ or clang++, or set CXX"

_LAUNCH = struct.Struct("=8I")  # struct Launch in abi.h


class Library:
    """Owns one loaded kernel. `runtime` is the emulator that it is linked to, plain or sanitizing."""

    def __init__(self, path: Path, runtime: Path) -> None:
        self.path, self.runtime = path, runtime
        self.symbols = host_compiler.load(path)
        self._module = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(self.symbols, "emu_module")))
        self._launch = host_compiler.load(runtime).emu_launch
        self._launch.restype = ctypes.c_char_p
        self.thread_local_bytes: int = host_compiler.load(runtime).emu_open(self._module)

    def run(self, launch: bytes, parameters: bytes) -> bytes | None:
        """Returns what went wrong, if anything did."""
        failure: bytes | None = self._launch(self._module, launch, parameters)
        return failure


def pack_launch(grid: Dim3, block: Dim3, shared: int, reverse: bool = False) -> bytes:
    return _LAUNCH.pack(*grid, *block, shared, reverse)


def plain_runtime(compiler: str) -> Path:
    return _build_runtime(compiler, cache_dir())


@functools.cache
def _build_runtime(compiler: str, _cache: Path) -> Path:
    text = "#include <runtime.cpp>\n#include <crashes.cpp>\n"
    return host_compiler.build(compiler, text, ("-O3", "-pthread"), "the CPU device's runtime")
