"""Finds nvcc, and compiles a unit with it: the host code to an object, and the device code to PTX."""

import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cupyengine.device.cpu.host_compiler import EMULATOR_DIR, CompileError, folder_digest
from cupyengine.device.sanitizer.watch import instrumenting
from cupyengine.errors import InputError
from cupyengine.extras import how_to_install
from cupyengine.paths import CUDA_DIR, cache_dir

CUDART_DIR = CUDA_DIR / "cudart"

# What a file's own build may well have turned on is on.
_OPTIONS = (
    *("-c", "-x", "cu", "-std=c++17", "-gencode", "arch=compute_90,code=compute_90", "-lineinfo", "-w"),
    *("--extended-lambda", "--expt-relaxed-constexpr", "-allow-unsupported-compiler"),
)
_FOR_THE_HOST = ("-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-ffunction-sections")
_PLACE = re.compile(r"\((\d+)\): (?:catastrophic )?error")


@dataclass(frozen=True)
class CompiledUnit:
    object_file: Path
    ptx: str


def find_nvcc() -> Path | None:
    """`$CUDACXX`, or else that of NVIDIA's wheel. Before CUDA 13 the wheel has none."""
    if chosen := os.environ.get("CUDACXX"):
        if found := shutil.which(chosen):
            return Path(found).resolve()
        raise InputError(f"CUDACXX names {chosen!r}, which is not a program; correct or unset it")
    wheels = (Path(folder, "nvidia/cu13/bin/nvcc") for folder in sys.path if folder)
    return next(filter(Path.is_file, wheels), None)


def nvcc_missing() -> str | None:
    """How to get nvcc, if it is not here."""
    if find_nvcc():
        return None
    return f"To get it, {how_to_install('nvidia')} beside no CUDA 12, or set CUDACXX to a toolkit's nvcc"


def include_dir(nvcc: Path) -> Path:
    return nvcc.parent.parent / "include"


def compile_unit(nvcc: Path, compiler: str, text: str, options: Sequence[str], origin: Path) -> CompiledUnit:
    """The host code is instrumented for the sanitizer. Results are kept in the kernel cache."""
    host = [flag for each in (*_FOR_THE_HOST, *instrumenting(compiler)) for flag in _without_commas(each)]
    command = [str(nvcc), *_OPTIONS, "-ccbin", compiler, f"-Xcompiler={','.join(host)}", *options]
    text = f'#include "{CUDART_DIR / "older.h"}"\n{text}'
    headers = [folder_digest(folder) for folder in (CUDART_DIR, EMULATOR_DIR / "host")]
    key = json.dumps([version(nvcc), headers, command[1:], text])
    kept = cache_dir() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.o"
    if not (kept.is_file() and kept.with_suffix(".ptx").is_file()):
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            Path(folder, "unit.cu").write_text(text, encoding="utf-8")
            ran = subprocess.run(
                [*command, "--keep", "unit.cu"],
                cwd=folder,
                env=os.environ | {"LC_ALL": "C"},
                capture_output=True,
                text=True,
                errors="replace",
            )
            if ran.returncode:
                raise CompileError(origin, _PLACE.sub(r":\1: error", ran.stdout + ran.stderr))
            for suffix in (".ptx", ".o"):
                Path(folder, f"unit{suffix}").replace(kept.with_suffix(suffix))
    return CompiledUnit(kept, kept.with_suffix(".ptx").read_text(encoding="utf-8", errors="replace"))


@functools.cache
def version(nvcc: Path) -> str:
    return subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout


def _without_commas(flag: str) -> list[str]:
    """nvcc would split `-fsanitize=a,b` at its comma."""
    name, equals, values = flag.partition("=")
    return [f"{name}{equals}{value}" for value in values.split(",")]
