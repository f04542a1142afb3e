"""Modules and launches. CuPy loads a cubin, which gives the limits; what runs is its PTX."""

import ctypes
import hashlib
import math
import os
import re
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np

from cupyengine.device.cards import STATIC_SHARED_LIMIT
from cupyengine.device.ptx.module import PtxModule
from cupyengine.errors import KernelError
from tests.stand_in.errors import Refused

_MAX_BLOCK, _MAX_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_REGISTERS, _REGISTER_UNIT, _SCHEDULERS = 65536, 256, 4  # of a multiprocessor; a warp takes whole units
_EIATTR_REGCOUNT, _EIFMT_SVAL = 0x2F, 4


def keep_ptx(address, ptx):
    """Files the PTX of the cubin at `address` in CuPy's cache, so that the two last equally long."""
    path = _ptx_path(_read_elf(address))
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(ptx)
    os.replace(file.name, path)


class Module:
    """Owns a loaded cubin's PTX, and with it the module's global variables."""

    def __init__(self, card, address):
        cubin = _read_elf(address)
        try:
            text = _ptx_path(cubin).read_text()
        except FileNotFoundError:
            raise Refused("InvalidKernelImage", "it can load only what CuPy has had from NVRTC") from None
        if (arch := int(re.search(r"\.target sm_(\d+)", text)[1])) != card.model.capabilities.arch:
            raise Refused("NoKernelImageForDevice", f"the module is for sm_{arch}")
        self.card, self.registers = card, _registers(cubin)
        self.ptx = PtxModule(text, origin="a CuPy module")
        self.waits = "griddepcontrol.wait" in text
        self.symbols, self.functions = set(), []


class Function:
    """Owns a kernel's limits, of which one can be raised."""

    def __init__(self, module, name):
        if name not in module.registers:
            raise Refused("SymbolNotFound", f"the module has no kernel {name}")
        try:
            self._kernel = module.ptx.kernel(name)
        except KernelError as error:
            raise Refused("InvalidKernelImage", str(error)) from None
        self.name, self.card, self.registers = name, module.card, module.registers[name]
        self._waits = module.waits
        per_warp = math.ceil(self.registers * 32 / _REGISTER_UNIT) * _REGISTER_UNIT
        warps = _REGISTERS // per_warp // _SCHEDULERS * _SCHEDULERS
        self.max_threads = min(self._kernel.max_threads, 32 * warps)
        self.static_shared = self._kernel.static_shared
        self.max_dynamic_shared = STATIC_SHARED_LIMIT - self.static_shared

    def allow_dynamic_shared(self, nbytes):
        if self.static_shared + nbytes > (most := self.card.model.capabilities.shared_per_block):
            raise Refused("InvalidValue", f"{self.name}: the card has {most} bytes of shared memory a block")
        self.max_dynamic_shared = nbytes

    def allow_early_start(self, allowed):
        """A driver takes a 0 here, and a kernel that never waits. Either would be the engine's mistake."""
        if allowed != 1 or not self._waits:
            raise Refused(
                "InvalidValue",
                f"a dependent launch of {self.name} needs the value 1, and a wait in the module",
            )

    def launch(self, grid, block, shared, pointers):
        """The work of a launch. Its arguments are copied now, as a graph needs them to be."""
        sizes = zip((*grid, *block), (*_MAX_GRID, *_MAX_BLOCK), strict=True)
        if not all(0 < size <= most for size, most in sizes) or math.prod(block) > _MAX_BLOCK[0]:
            raise Refused("InvalidValue", f"{self.name}: no card runs a grid of {grid} blocks of {block}")
        if math.prod(block) > self.max_threads:
            raise Refused("LaunchOutOfResources", f"{self.name} takes at most {self.max_threads} threads")
        if shared > self.max_dynamic_shared:
            allowed = f"{self.max_dynamic_shared} bytes of dynamic shared memory"
            raise Refused("InvalidValue", f"{self.name} is allowed {allowed}, not {shared}")
        packed = self._pack(pointers)
        return lambda: self._kernel.launch(grid, block, shared, packed)

    def _pack(self, pointers):
        parameters, meant = self._kernel.parameters, _engine_arguments()
        declared = [nbytes for _, nbytes in parameters]
        if meant is not None and (given := list(map(len, meant))) != declared:
            raise Refused("InvalidValue", f"{self.name} has parameters of {declared} bytes, but got {given}")
        addresses = (ctypes.c_size_t * len(parameters)).from_address(pointers)
        values = list(map(ctypes.string_at, addresses, declared))
        if meant not in (None, values):
            raise Refused("InvalidValue", f"{self.name} was meant to get {meant}, but CuPy passed {values}")
        return self._kernel.pack(values)


def _engine_arguments():
    """
    The bytes of each argument, if the engine makes this launch. A driver gets only their addresses, and reads
    what the kernel declares, so their number and sizes have to come from the frame that called CuPy.
    """
    frame = sys._getframe()
    while frame and frame.f_code.co_qualname != "CudaKernel.launch":
        frame = frame.f_back
    return frame and [_bytes_of(value) for value in frame.f_locals["arguments"]]


def _bytes_of(value):
    if isinstance(value, np.generic | int | float):
        return np.asarray(value).tobytes()
    return np.uint64(0 if value is None else value.data.ptr).tobytes()


def _ptx_path(cubin):
    return Path(os.environ["CUPY_CACHE_DIR"], f"{hashlib.sha256(cubin).hexdigest()[:32]}.ptx")


def _read_elf(address):
    """A cubin comes with no length, but ends with one of its two tables of headers."""
    if ctypes.string_at(address, 4) != b"\x7fELF":
        raise Refused("InvalidKernelImage", "the module is not a cubin")
    programs, sections, _, _, program_bytes, program_count, section_bytes, section_count = struct.unpack(
        "<32xQQIHHHHH", ctypes.string_at(address, 62)
    )
    end = max(programs + program_bytes * program_count, sections + section_bytes * section_count)
    return ctypes.string_at(address, end)


def _registers(cubin):
    """For each function, from the records in the section `.nv.info`."""
    table, size, count, names = struct.unpack_from("<40xQ10xHHH", cubin)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + at * size) for at in range(count)]

    def string(section, at):
        return section[at : section.index(0, at)].decode()

    contents = [cubin[start : start + nbytes] for _, start, nbytes in headers]
    sections = {
        string(contents[names], header[0]): data for header, data in zip(headers, contents, strict=True)
    }
    records, at, found = sections.get(".nv.info", b""), 0, {}
    while at < len(records):
        form, attribute, length = struct.unpack_from("<BBH", records, at)
        if attribute == _EIATTR_REGCOUNT:
            symbol, registers = struct.unpack_from("<II", records, at + 4)
            (name,) = struct.unpack_from("<I", sections[".symtab"], 24 * symbol)
            found[string(sections[".strtab"], name)] = registers
        at += 4 + (length if form == _EIFMT_SVAL else 0)
    return found
