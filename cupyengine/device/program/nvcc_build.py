"""Builds a program with nvcc and NVIDIA's headers. Its kernels run through PTX."""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path

from cupyengine.device.cards import STATIC_SHARED_LIMIT
from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.kernel import OWN_LINES
from cupyengine.device.program.files import ProgramFiles, entry_code, without_absent_headers
from cupyengine.device.program.linking import DeviceCode
from cupyengine.device.program.nvcc import (
    CUDART_DIR,
    CompiledUnit,
    compile_unit,
    find_nvcc,
    include_dir,
    version,
)
from cupyengine.device.ptx.module import SANITIZED_OPTIONS
from cupyengine.device.sanitizer.symbols import Places, read_variables
from cupyengine.device.sanitizer.translated import ptx_region
from cupyengine.device.sanitizer.watch import WRAP, Finding, Watch, sanitizer_runtime
from cupyengine.device.source.sources import Source
from cupyengine.errors import InputError


class NvccWatch(Watch):
    """Owns the device code's variables. Those in the library itself are all the host's."""

    def __init__(self, source: Source, library: Path, runtime: Path, code: DeviceCode) -> None:
        super().__init__(source, library, runtime)
        self._code = code
        self.places = Places(library, source, code.places)
        addresses = [memory.ctypes.data for memory in code.variables.values()]
        table = (ctypes.c_size_t * len(addresses)).in_dll(host_compiler.load(library), "emu_addresses")
        ctypes.memmove(table, type(table)(*addresses), ctypes.sizeof(table))
        self._regions = [
            ptx_region(each, at, each.nbytes, self._declared)
            for each, at in zip(code.variables, addresses, strict=True)
        ]
        offsets = {variable.full_name: variable.offset for variable in read_variables(library)}
        for kernel in code.kernels:
            for variable, offset in kernel.unit.shared_offsets.items():
                start = offsets[f"{kernel.namespace}::emu_window"] + offset
                self._regions.append(ptx_region(variable, start, variable.nbytes, self._declared))


def build_with_nvcc(compiler: str, files: ProgramFiles, entry: str | None, absent: list[str]) -> Watch:
    nvcc, origin, runtime = find_nvcc(), files.paths[0], sanitizer_runtime(compiler)
    assert nvcc
    texts = [f"{unit.text}\n{OWN_LINES}\n" for unit in files.units]
    header = host_compiler.EMULATOR_DIR / "entry.h"
    texts[files.home_of(entry)] += f'#include "{header}"\n{entry_code(entry)}\n'

    def compile_units(stand_ins: Sequence[str]) -> list[CompiledUnit]:
        return [compile_unit(nvcc, compiler, text, stand_ins, origin) for text in texts]

    units = without_absent_headers(compile_units, absent)
    code = DeviceCode([unit.ptx for unit in units], origin.name)
    for kernel in code.kernels:  # the assembler, which is not run, would refuse this
        if (nbytes := kernel.unit.static_shared) > STATIC_SHARED_LIMIT:
            problem = f"{nbytes} bytes of static shared memory in {kernel.name}"
            raise Finding(f"{origin.name}: {problem} are above the limit of {STATIC_SHARED_LIMIT}")
    linked = (*(unit.object_file for unit in units), _build_cudart(nvcc, compiler, runtime), runtime)
    library = host_compiler.build(compiler, code.text, SANITIZED_OPTIONS, origin, (WRAP, *map(str, linked)))
    return NvccWatch(files.source, library, runtime, code)


@functools.cache
def _build_cudart(nvcc: Path, compiler: str, runtime: Path) -> Path:
    headers = include_dir(nvcc)
    libraries = [name for name in ("cublas_v2.h", "curand.h") if (headers / name).exists()]
    state = f"{host_compiler.folder_digest(CUDART_DIR)} {version(nvcc).split()} {libraries}"
    text = f'#include "{CUDART_DIR / "cudart.cpp"}"  // {state}\n'
    # As a system folder, the emulator's comes last, and its stand-ins do not hide NVIDIA's headers.
    folders = (f"-I{headers}", f"-I{headers / 'cccl'}", f"-isystem{host_compiler.EMULATOR_DIR}")
    options = ("-O1", "-ftree-vectorize", *folders, str(runtime))
    try:
        return host_compiler.build(compiler, text, options, "the CPU device's CUDA runtime")
    except host_compiler.CompileError as error:  # which is no fault of the program's
        raise InputError(f"with the headers in {headers}, {error}") from None
