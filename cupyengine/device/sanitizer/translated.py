"""The sanitizer's view of a kernel that came through PTX, whose variables and lines the PTX describes."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from cupyengine.device.ptx.module import PtxKernel
from cupyengine.device.ptx.storage import RESERVED
from cupyengine.device.ptx.syntax import Variable
from cupyengine.device.sanitizer.counts import Space
from cupyengine.device.sanitizer.symbols import Places
from cupyengine.device.sanitizer.watch import Region, Watch
from cupyengine.device.source.sources import Source
from cupyengine.device.source.variables import DeviceVariable


class PtxWatch(Watch):
    def __init__(self, source: Source, kernel: PtxKernel, runtime: Path) -> None:
        super().__init__(source, kernel.library.path, runtime)
        self.places = Places(kernel.library.path, source, list(kernel.unit.places))
        self._dynamic = kernel.unit.dynamic[:1]  # any others are at the same address
        self._regions = [
            ptx_region(variable, memory.ctypes.data, variable.nbytes, self._declared)
            for variable, memory in kernel.globals.items()
        ]
        for variable, offset in kernel.unit.shared_offsets.items():
            self._regions.append(ptx_region(variable, offset, variable.nbytes, self._declared))

    def dynamic_shared(self, nbytes: int) -> list[Region]:
        """Under the name that the source gives it."""
        start = ctypes.addressof(ctypes.c_char.in_dll(self.runtime, "emu_dynamic_shared"))
        return [ptx_region(variable, start, nbytes, self._declared) for variable in self._dynamic]


def ptx_region(variable: Variable, start: int, nbytes: int, declared: Sequence[DeviceVariable]) -> Region:
    space = {"global": Space.GLOBAL, "const": Space.CONSTANT, "shared": Space.SHARED}[variable.space]
    name, static_shared = variable.source_name, space is Space.SHARED and variable.nbytes > 0
    dtypes = {each.dtype(vectors=False) for each in declared if each.name == name}
    itemsize = dtype.itemsize if len(dtypes) == 1 and (dtype := dtypes.pop()) else 1
    space = Space.UNCHECKED if variable is RESERVED else space
    return Region(
        f"`{name}`".encode(), start, nbytes, itemsize, space, space is Space.CONSTANT, static_shared
    )
