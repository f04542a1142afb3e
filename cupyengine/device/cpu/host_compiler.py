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
from collections.abc import Sequence
from pathlib import Path

from cupyengine.device.source.sources import first_errors
from cupyengine.errors import InputError, KernelError
from cupyengine.paths import CUDA_DIR, cache_dir

EMULATOR_DIR = CUDA_DIR / "emulator"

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


def build(compiler: str, text: str, options: Sequence[str], origin: object, link: Sequence[str] = ()) -> Path:
    """
    The library compiled from `text`. `origin` is what a failure is reported against. With `link`, linking
    is a step of its own, which gets those options in place of `options`.
    """
    key = "\0".join((_toolchain_digest(compiler), *options, *link, text))
    library = cache_dir() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    try:
        if not _intact(library):
            _compile(compiler, text, options, link, origin, library)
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
    compiler: str, text: str, options: Sequence[str], link: Sequence[str], origin: object, library: Path
) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        source, built, checksum = (Path(folder, name) for name in ("unit.cpp", library.name, "checksum"))
        source.write_text(text, encoding="utf-8")
        name = [f"-Wl,-install_name,{library}"] if sys.platform == "darwin" else []
        if link:
            _run([compiler, "-c", str(source), *_FLAGS, *options, "-o", f"{source}.o"], origin)
            _run([compiler, f"{source}.o", *_FLAGS, *link, "-o", str(built)], origin)
        else:
            _run([compiler, str(source), *_FLAGS, *options, *name, "-o", str(built)], origin)
        checksum.write_text(_checksum(built))
        # Renames are atomic, so another process sees a whole library or none.
        built.replace(library)
        checksum.replace(library.with_suffix(".sha256"))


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
