"""Where a module's variables live: global and constant ones on the host's heap, shared ones at offsets."""

import mmap
import re
import struct
from collections.abc import Iterable

import numpy as np

from cupyengine.device.dtypes import HostArray
from cupyengine.device.ptx.syntax import BITS, Module, Variable

# A shared address has 32 bits. These are as in cuda/ptx/memory.h.
STATIC_BASE, DYNAMIC_BASE = 1024, 2**24

RESERVED = Variable("%reserved_smem", "shared", "b8", 1024, 16)
"""What a card sets aside in each thread block for cooperative groups."""

_ALIGNMENT = 256
_GAP = 2**16  # between watched variables, where an access that runs off the end of one is caught
_VALUE = re.compile(r"(?:(0x[0-9a-fA-F]+)\()?(?:generic\()?([^(){},+]+)\)?(?:\+([-\d]+))?\)?")


class Globals:
    """Owns the memory of a module's `.global` and `.const` variables, each made when first needed."""

    def __init__(self, module: Module, *, across_forks: bool = False) -> None:
        self._module = module
        self._sharing = mmap.MAP_SHARED if across_forks else mmap.MAP_PRIVATE
        self._memory: dict[str, HostArray] = {}

    def bytes_of(self, name: str) -> HostArray:
        if name not in self._memory:
            variable = self._module.variables[name]
            alignment = max(variable.alignment, _ALIGNMENT)
            raw = np.frombuffer(mmap.mmap(-1, variable.nbytes + alignment + _GAP, self._sharing), np.uint8)
            start = -raw.ctypes.data % alignment
            memory = self._memory[name] = raw[start : start + variable.nbytes]
            initial = b"".join(self._encode(variable.type, *value) for value in _values(variable))
            memory[: len(initial)] = np.frombuffer(initial, np.uint8)
        return self._memory[name]

    def _encode(self, type_name: str, mask: str, value: str, offset: str) -> bytes:
        if value in self._module.variables:
            number = self.bytes_of(value).ctypes.data + int(offset or 0)
        elif value in self._module.functions:
            number = function_handle(self._module, value)
        elif value[:2].lower() in ("0f", "0d"):
            number = int(value[2:], 16)
        elif type_name in ("f32", "f64"):
            return struct.pack("<f" if type_name == "f32" else "<d", float(value))
        else:
            number = int(value.rstrip("U"), 0)
        if mask:  # picks one byte of an address
            number >>= int(mask, 16).bit_length() - 8
        return int(number % 2 ** BITS[type_name]).to_bytes(BITS[type_name] // 8, "little")


def function_handle(module: Module, name: str) -> int:
    """What stands for a function's address. Only an indirect call looks at it."""
    return 16 * (list(module.functions).index(name) + 1)


def names_in_initializer(variable: Variable) -> list[str]:
    return [value for _, value, _ in _values(variable) if not value[0].isdigit()]


def _values(variable: Variable) -> list[tuple[str, str, str]]:
    return _VALUE.findall("".join(variable.initializer.split()))


def lay_out_shared(variables: Iterable[Variable], *, gaps: bool) -> tuple[dict[Variable, int], int]:
    """The offset of each static shared variable, and the bytes that they span."""
    offsets, end = {}, _GAP * gaps
    for variable in variables:
        offsets[variable] = start = end + -end % max(variable.alignment, _ALIGNMENT * gaps)
        end = start + variable.nbytes + _GAP * gaps
    return offsets, end
