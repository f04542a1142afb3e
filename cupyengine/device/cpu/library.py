"""A kernel as either front end leaves it: a shared library, linked to the emulator in `cuda/emulator/`."""

import ctypes
import functools
import struct
from collections.abc import Callable
from pathlib import Path

from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.graphs import Node
from cupyengine.device.kernel import Dim3
from cupyengine.errors import KernelError
from cupyengine.paths import cache_dir

NO_COMPILER = "no C++ compiler was found; install g++ or clang++, or set CXX"
RUNTIME_DIR = host_compiler.EMULATOR_DIR / "runtime"

_LAUNCH = struct.Struct("=9I")  # struct Launch in abi.h


class Library:
    """Owns one loaded kernel. `runtime` is the emulator that it is linked to, plain or sanitizing."""

    def __init__(self, path: Path, runtime: Path) -> None:
        self.path, self.runtime = path, runtime
        self._runtime = load_runtime(runtime)
        self.symbols = host_compiler.load(path)
        self._module = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(self.symbols, "emu_module")))
        self.thread_local_bytes: int = self._runtime.emu_open(self._module)

    def run(self, launch: bytes, parameters: bytes) -> bytes | None:
        """Returns what went wrong, if anything did."""
        failure: bytes | None = self._runtime.emu_launch(self._module, launch, parameters)
        return failure

    def node(self, launch: bytes, parameters: bytes, error: Callable[[bytes], KernelError]) -> Node:
        return Node(self._runtime, self._runtime.emu_launch, self._module, launch, parameters, error)


def pack_launch(grid: Dim3, block: Dim3, shared: int, reverse: bool = False, threads: int = 1) -> bytes:
    return _LAUNCH.pack(*grid, *block, shared, reverse, threads)


def load_runtime(path: Path) -> ctypes.CDLL:
    runtime = host_compiler.load(path)
    for function in (runtime.emu_launch, runtime.emu_for_each, runtime.emu_replay):
        function.restype = ctypes.c_char_p
    return runtime


def plain_runtime(compiler: str) -> Path:
    return _build_runtime(compiler, cache_dir())


@functools.cache
def _build_runtime(compiler: str, _cache: Path) -> Path:
    digest = host_compiler.folder_digest(RUNTIME_DIR)
    text = f"#include <runtime/runtime.cpp>\n#include <runtime/crashes.cpp>\n// {digest}\n"
    return host_compiler.build(compiler, text, ("-O2", "-pthread"), "the CPU device's runtime")
