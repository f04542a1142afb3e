"""The typed launcher: checks a launch against the kernel's signature before a device sees it."""

import math
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from cupyengine.device.dtypes import DType, HostArray, is_float
from cupyengine.device.source.c_types import Parameter
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source
from cupyengine.errors import KernelError, unknown

if TYPE_CHECKING:
    from cupyengine.device.base import Device

Dim3: TypeAlias = tuple[int, int, int]

MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)

DEPENDENT_LAUNCH = "DEPENDENT_LAUNCH"
"""Among a source's defines when its kernel is to be launched as a programmatic dependent."""


class Compiled(Protocol):
    """What a device makes of a source. It trusts its arguments."""

    static_shared: int
    max_threads: int

    def launch(self, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Any]) -> None:
        """Each argument is a device array, None for a null pointer, or a NumPy scalar."""

    def constant(self, name: str) -> Any:
        """The bytes of a `__constant__` symbol, as a device array."""


class Kernel:
    """A compiled `__global__` function. Get one from `device.kernel`, and call it to launch it."""

    def __init__(self, device: "Device", source: Source, signature: Signature, compiled: Compiled) -> None:
        self.source = source
        self.signature = signature
        self._device = device
        self._compiled = compiled

    def __call__(
        self, grid: int | Sequence[int], block: int | Sequence[int], *arguments: Any, shared: int = 0
    ) -> None:
        """Launches with `shared` bytes of dynamic shared memory. Scalars are cast to the signature."""
        parameters = self.signature.parameters
        if len(arguments) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise self._refuse(f"takes {len(parameters)} arguments ({names}), but got {len(arguments)}")
        grid3, block3 = self._dim3("grid", grid, MAX_GRID), self._dim3("block", block, MAX_BLOCK)
        if math.prod(block3) > self._compiled.max_threads:
            most = self._compiled.max_threads
            raise self._refuse(f"a block of {math.prod(block3)} threads is above the limit of {most}")
        room = self._device.capabilities.shared_per_block - self._compiled.static_shared
        if not 0 <= shared <= room:
            raise self._refuse(f"asks for {shared} bytes of dynamic shared memory; there is room for {room}")
        values = [
            self._pointer(parameter, value) if parameter.pointer else self._scalar(parameter, value)
            for parameter, value in zip(parameters, arguments, strict=True)
        ]
        self._device.launches += 1
        self._compiled.launch(grid3, block3, shared, values)

    def set_constant(self, name: str, values: HostArray) -> None:
        """Copies a host array to the start of the `__constant__` symbol `name`."""
        constants = self.signature.constants
        if name not in constants:
            raise self._refuse(unknown("__constant__ symbol", name, constants))
        if constants[name] is not None and values.dtype != constants[name]:
            raise self._refuse(f"__constant__ {name} holds {constants[name]}, but got {values.dtype}")
        symbol = self._compiled.constant(name)
        if values.nbytes > symbol.nbytes:
            raise self._refuse(f"__constant__ {name} has {symbol.nbytes} bytes, but got {values.nbytes}")
        self._device.write(symbol[: values.nbytes], np.ravel(values).view(np.uint8))

    def _dim3(self, what: str, size: Any, limits: Dim3) -> Dim3:
        if type(size) is int and 0 < size <= limits[0]:
            return size, 1, 1
        sizes = tuple(size) if isinstance(size, tuple | list) else (size,)
        if not 1 <= len(sizes) <= 3 or not all(isinstance(n, int | np.integer) for n in sizes):
            raise self._refuse(f"the {what} must be one to three integers, not {size!r}")
        x, y, z = (*map(int, sizes), 1, 1)[:3]
        if not (0 < x <= limits[0] and 0 < y <= limits[1] and 0 < z <= limits[2]):
            raise self._refuse(f"the {what} {sizes} must be between (1, 1, 1) and {limits}")
        return x, y, z

    def _pointer(self, parameter: Parameter, value: Any) -> Any:
        if value is None:
            return None
        if not self._device.holds(value):
            got = "a host array; use device.to_device" if isinstance(value, np.ndarray) else type(value)
            raise self._refuse(f"`{parameter.declaration}` needs an array on {self._device.name}, not {got}")
        if parameter.dtype is not None and value.dtype != parameter.dtype:
            raise self._refuse(f"`{parameter.declaration}` needs {parameter.dtype}, but got {value.dtype}")
        if not value.flags.c_contiguous:
            raise self._refuse(f"`{parameter.declaration}` got a strided view; it must be contiguous")
        return value

    def _scalar(self, parameter: Parameter, value: Any) -> Any:
        dtype: DType = parameter.dtype  # type: ignore[assignment]  # a scalar always has one
        if is_float(dtype):
            if not isinstance(value, float | numbers.Real):
                raise self._refuse(f"`{parameter.declaration}` needs a number, not {type(value)}")
            scalar = dtype.type(value)
            return scalar.view(np.uint16) if dtype.itemsize == 2 else scalar
        if not isinstance(value, int | np.integer | np.bool_):
            raise self._refuse(f"`{parameter.declaration}` needs an integer, not {type(value)}")
        try:
            return dtype.type(int(value))
        except OverflowError:
            raise self._refuse(f"`{parameter.declaration}` cannot hold {value}") from None

    def _refuse(self, why: str) -> KernelError:
        return KernelError(f"{self.source.path.name}: kernel {self.signature.name}: {why}")
