"""Builds shared libraries with the host's C++ compiler, through a cache on disk."""

import ctypes
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cupyengine.device.source.sources import first_errors
from cupyengine.errors import InputError, KernelError
from cupyengine.paths import CUDA_DIR, cache_dir

EMULATOR_DIR = CUDA_DIR / "emulator"
KERNEL_HEAD = "#include <emulator.h>\n"

_FLAGS = (
    *("-std=c++17", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-fno-math-errno"),
    "-fsigned-char",  # as on a GPU; Arm Linux has it unsigned
    *(("-march=native",) if platform.machine() == "x86_64" else ()),
    # Makes a missing function a compile error, and keeps each library's `__shared__` its own.
    *(("-Wl,-z,defs", "-Wl,-Bsymbolic") if sys.platform == "linux" else ()),
    # Drops a file's other kernels, whose `__shared__` would count against this one.
    *(("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections") if sys.platform == "linux" else ()),
    "-fvisibility=hidden",
    f"-I{EMULATOR_DIR}",
)


class CompileError(KernelError):
    def __init__(self, origin: object, log: str) -> None:
        super().__init__(f"{origin} does not compile:\n{first_errors(log)}")
        self.log = log


def find_compiler() -> str | None:
    """`$CXX`, or else the first usual C++ compiler on the PATH."""
    if chosen := os.environ.get("CXX"):
        if found := shutil.which(chosen):
            return found
        raise InputError(f"CXX names {chosen!r}, which is not a program; correct or unset it")
    return next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None)


def is_clang(compiler: str) -> bool:
    return b"__clang__" in _macros(compiler)


def build(
    compiler: str, text: str | Sequence[str], options: Sequence[str], origin: object, link: Sequence[str] = ()
) -> Path:
    """
    The library compiled from `text`. `origin` is what a failure is reported against. With `link`, linking
    is a step of its own, which gets those options in place of `options`, and `text` may be several units.
    """
    texts = [text] if isinstance(text, str) else text
    library = cache_dir() / f"{_key(compiler, *options, *link, *texts)}.so"
    try:
        if not _intact(library):
            _compile(compiler, texts, options, link, origin, library)
    except OSError as error:
        raise InputError(
            f"cannot write to the kernel cache {library.parent}: {error.strerror}; "
            "set CUPYENGINE_CACHE to another folder"
        ) from None
    return library


@functools.cache
def load(library: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(library))


def _compile(
    compiler: str,
    texts: Sequence[str],
    options: Sequence[str],
    link: Sequence[str],
    origin: object,
    library: Path,
) -> None:
    command = [compiler, *_precompiled_header(compiler, texts[0], options), *_FLAGS]
    with _into_cache(library) as built:
        units = [str(built.with_name(f"unit{index}.cpp")) for index in range(len(texts))]
        for unit, text in zip(units, texts, strict=True):
            Path(unit).write_text(text, encoding="utf-8")
        name = [f"-Wl,-install_name,{library}"] if sys.platform == "darwin" else []
        if link:
            for unit in units:
                _run([*command, "-c", unit, *options, "-o", f"{unit}.o"], origin)
            _run([*command, *(f"{unit}.o" for unit in units), *link, "-o", str(built)], origin)
        else:
            _run([*command, *units, *options, *name, "-o", str(built)], origin)


def _precompiled_header(compiler: str, text: str, options: Sequence[str]) -> list[str]:
    """
    The option that lets GCC find `emulator.h` already parsed, which halves a small kernel's time. GCC reads
    the header itself if this one does not fit. Clang would refuse to, so it gets none.
    """
    if not text.startswith(KERNEL_HEAD) or is_clang(compiler):
        return []
    flags = [each for each in options if each.startswith("-") and "__CUDA_ARCH__" not in each]
    header = cache_dir() / _key(compiler, *flags) / "emulator.h.gch"
    if not _intact(header):
        with _into_cache(header) as built:
            source = EMULATOR_DIR / "emulator.h"
            _run([compiler, "-c", "-x", "c++-header", str(source), *_FLAGS, *flags, "-o", str(built)], source)
    return [f"-I{header.parent}"]


@contextmanager
def _into_cache(target: Path) -> Iterator[Path]:
    """Where to build it, in a folder of its own."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        built, checksum = Path(folder, target.name), Path(folder, "checksum")
        yield built
        checksum.write_text(_checksum(built))
        # Renames are atomic, so another process sees a whole file or none.
        built.replace(target)
        checksum.replace(target.with_suffix(".sha256"))


def _key(compiler: str, *parts: str) -> str:
    return hashlib.sha256("\0".join((_toolchain_digest(compiler), *parts)).encode()).hexdigest()[:32]


def _run(command: list[str], origin: object) -> None:
    english = os.environ | {"LC_ALL": "C"}  # the log is searched for its errors
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=english)
    if result.returncode:
        raise CompileError(origin, result.stderr)


def _intact(library: Path) -> bool:
    """Loading a cut-off library can crash the process, so each is checked first."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library).encode()
    except FileNotFoundError:
        return False


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def _toolchain_digest(compiler: str) -> str:
    """Changes with the compiler, the emulator, and the instructions that this processor has."""
    digest = hashlib.sha256(_macros(compiler))
    digest.update(" ".join(_FLAGS).encode())
    digest.update(folder_digest(EMULATOR_DIR).encode())
    return digest.hexdigest()


@functools.cache
def folder_digest(folder: Path) -> str:
    """Of the files directly in it."""
    files = (path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file())
    return hashlib.sha256(b"".join(files)).hexdigest()


@functools.cache
def _macros(compiler: str) -> bytes:
    targets = [flag for flag in _FLAGS if flag.startswith("-march")]
    command = [compiler, *targets, "-dM", "-E", "-x", "c++", os.devnull]
    return subprocess.run(command, capture_output=True, check=False).stdout
