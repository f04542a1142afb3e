"""Builds code so that each load and store reports to `cuda/emulator/sanitizer/`, and reads its answers."""

import ctypes
import enum
import functools
import json
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.library import RUNTIME_DIR
from cupyengine.device.kernel import DEPENDENT_LAUNCH
from cupyengine.device.sanitizer.counts import Counts, Space
from cupyengine.device.sanitizer.symbols import TOOLS, Places, Variable, read_variables
from cupyengine.device.source.signature import function_offset
from cupyengine.device.source.sources import Source
from cupyengine.device.source.variables import ON_DEVICE, list_constants, list_variables
from cupyengine.errors import KernelError
from cupyengine.paths import cache_dir

TIMEOUT = 10.0
"""Seconds of processor time that one thread block may take."""
WHOLE_RUN = 6
"""A case or a program may take this many times as long."""

HOST_API_DIR = host_compiler.EMULATOR_DIR / "host"

# Signed arithmetic wraps, as a GPU's does, and accesses stay as the source wrote them.
_INSTRUMENT = (
    *("-DEMU_SANITIZE", "-U_FORTIFY_SOURCE", "-fsanitize=thread,alignment", "-gdwarf-4", "-g1"),
    *("-fwrapv", "-fno-plt", "-fno-optimize-sibling-calls"),
)
_FOR_GCC = ("-Og", "-fsanitize=bounds", "--param=tsan-instrument-func-entry-exit=0")
_FOR_CLANG = (
    *("-O1", "-fsanitize=array-bounds", "-fno-unroll-loops", "-mllvm", "-inline-threshold=100000"),
    "-fno-delete-null-pointer-checks",  # or the code from a use of a null pointer onward is dropped
    *("-mllvm", "-simplifycfg-hoist-common=0", "-mllvm", "-simplifycfg-sink-common=0"),
    *("-mllvm", "-enable-tail-merge=0"),  # merged code has no line
    *("-mllvm", "-tsan-instrument-func-entry-exit=0", "-mllvm", "-tsan-instrument-read-before-write=1"),
)
_NEW_AND_DELETE = ("_Znwm", "_Znam", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm")
WRAP = ",--wrap=".join(["-Wl", "memcpy", "memmove", "memset", "exit", "malloc", "free", *_NEW_AND_DELETE])


class Finding(KernelError):
    """The sanitizer saw a fault. The message starts with its place, as `file.cu:line`."""


class Counting(enum.IntEnum):  # as in sanitizer.h
    NEVER = 0
    ALWAYS = 1
    FIRST_LAUNCHES = 2


class Region(ctypes.Structure):  # struct Array in sanitizer.h
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("start", ctypes.c_size_t),
        ("nbytes", ctypes.c_size_t),
        ("itemsize", ctypes.c_int),
        ("space", ctypes.c_int),
        ("read_only", ctypes.c_int),
        ("in_segment", ctypes.c_int),
        ("touched", ctypes.c_int),
        ("constant", ctypes.c_int),
    )


class _Settings(ctypes.Structure):
    _fields_ = (
        ("regions", ctypes.POINTER(Region)),
        ("count", ctypes.c_int),
        ("counting", ctypes.c_int),
        ("block_seconds", ctypes.c_double),
        ("program_seconds", ctypes.c_double),
        ("progress", ctypes.POINTER(ctypes.c_char)),
        ("progress_bytes", ctypes.c_size_t),
        ("dependent", ctypes.c_int),
    )


def sanitizer_missing() -> str | None:
    """Why the sanitizer cannot run here, if it cannot."""
    if sys.platform != "linux":
        return "the sanitizer needs Linux"
    if not host_compiler.find_compiler():
        return "the sanitizer needs GCC or Clang; install one, or set CXX"
    if absent := [tool for tool in TOOLS if not shutil.which(tool)]:
        return f"the sanitizer needs {' and '.join(absent)}; install binutils"
    return None


def instrumenting(compiler: str) -> tuple[str, ...]:
    """The options that make each load and store report."""
    return (*_INSTRUMENT, *(_FOR_CLANG if host_compiler.is_clang(compiler) else _FOR_GCC))


def build_sanitized(
    compiler: str, text: str | Sequence[str], options: Sequence[str], origin: Path
) -> tuple[Path, Path]:
    """The library, and the runtime that it is linked to."""
    runtime = sanitizer_runtime(compiler)
    library = host_compiler.build(
        compiler, text, (*instrumenting(compiler), *options), origin, (WRAP, str(runtime))
    )
    return library, runtime


class Watch:
    """A sanitized library, loaded. In a `program`, a global with no CUDA keyword is the host's."""

    def __init__(self, source: Source, library: Path, runtime: Path, *, program: bool = False) -> None:
        self.source = source
        self.runtime = host_compiler.load(runtime)
        self.runtime.emu_counts.restype = ctypes.c_char_p
        self.places = Places(library, source)
        address = ctypes.addressof(ctypes.c_char.in_dll(host_compiler.load(library), "emu_module"))
        self.module = ctypes.c_void_p(address)
        self.runtime.emu_open(self.module)

        variables, constants = read_variables(library), list_constants(source)
        base = address - next(variable.offset for variable in variables if variable.name == "emu_module")
        self.variables = [variable for variable in variables if not variable.name.startswith("emu_")]
        self._declared = list_variables(source, *ON_DEVICE)
        self._regions = []
        for variable in self.variables:
            if variable.is_guard:
                space = Space.UNCHECKED
            elif variable.thread_local:
                space = Space.SHARED
            elif variable.name in constants:
                space = Space.CONSTANT
            elif variable.section in (".data", ".bss"):
                space = Space.HOST if program and not self._on_device(variable) else Space.GLOBAL
            else:
                continue
            start = variable.offset + (0 if variable.thread_local else base)
            where = (f"`{variable.name}`".encode(), start, variable.nbytes, self._itemsize(variable))
            self._regions.append(Region(*where, space, space is Space.CONSTANT, variable.thread_local))

    def arm(
        self,
        arrays: Sequence[Region],
        counting: Counting,
        timeout: float,
        progress: "ctypes.Array[ctypes.c_char] | None" = None,
    ) -> "ctypes.Array[Region]":
        """Describes what the next run may use. Keep the result until then: the runtime marks it."""
        regions = (Region * (len(arrays) + len(self._regions)))(*arrays, *self._regions)
        settings = _Settings(
            regions, len(regions), counting, timeout, WHOLE_RUN * timeout, progress, len(progress or b"")
        )
        settings.dependent = DEPENDENT_LAUNCH in self.source.defines
        self.runtime.emu_watch(ctypes.byref(settings))
        return regions

    def collect(self, counts_of: Callable[[str], Counts]) -> None:
        """Adds what was counted since the last call to the counts of each kernel that a program named."""
        launches = [json.loads(line) for line in self.runtime.emu_counts().splitlines()]
        places = self.places.of({row[0] for _, _, rows in launches for row in rows}) if launches else {}
        for kernel, moved, rows in launches:
            counts = counts_of(kernel)
            counts.launches += 1
            counts.moved += moved
            for site, space, *figures in rows:
                counts.add(places.get(site, self.source.path.name), Space(space), *figures)

    def finding(self, text: bytes) -> Finding:
        return Finding(self.places.spell(text.decode(errors="replace")))

    def _on_device(self, variable: Variable) -> bool:
        """In doubt, as for a function's static or where a macro may hide the keyword, it is."""
        declared = any(each.name == variable.name for each in self._declared)
        in_macro = re.search(rf"#\s*define\b.*({'|'.join(ON_DEVICE)})", self.source.text)
        return declared or "(" in variable.full_name or bool(in_macro)

    def _itemsize(self, variable: Variable) -> int:
        """1 unless the declaration names a plain type."""
        function = re.match(r"(?:[^(<]*[ :])?(\w+)[(<]", variable.full_name)
        start = function_offset(self.source, function[1]) if function else 0
        found = (each for each in self._declared if each.name == variable.name and each.offset >= start)
        dtype = declared.dtype(vectors=False) if (declared := next(found, None)) else None
        return 1 if dtype is None else dtype.itemsize


def sanitizer_runtime(compiler: str) -> Path:
    return _build_runtime(compiler, cache_dir())


@functools.cache
def _build_runtime(compiler: str, _cache: Path) -> Path:
    folders = (RUNTIME_DIR, host_compiler.EMULATOR_DIR / "sanitizer", HOST_API_DIR)
    text = f"#include <sanitizer/runtime.cpp>\n// {' '.join(map(host_compiler.folder_digest, folders))}\n"
    options = ("-O2", "-DEMU_SANITIZE", "-U_FORTIFY_SOURCE", "-pthread", "-lrt")
    return host_compiler.build(compiler, text, options, "the sanitizer's runtime")
