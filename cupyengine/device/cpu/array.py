"""The CPU device's arrays: as opaque as GPU memory, so that host code cannot lean on NumPy."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from cupyengine.device.dtypes import HostArray


class CpuArray:
    """Shape, dtype, slices and views. No arithmetic, and no silent conversion."""

    __slots__ = ("_address", "_host", "dtype", "flags", "nbytes", "shape", "size")
    __array_ufunc__ = None

    def __init__(self, host: HostArray) -> None:
        self._host = host
        self._address = 0
        self.shape: tuple[int, ...] = host.shape
        self.dtype = host.dtype
        self.size = host.size
        self.nbytes = host.nbytes
        self.flags = host.flags

    def __len__(self) -> int:
        return len(self._host)

    def __getitem__(self, index: Any) -> "CpuArray":
        if type(index) is slice:
            return CpuArray(self._host[index])
        parts = index if isinstance(index, tuple) else (index,)
        if not all(isinstance(part, int | np.integer | slice) for part in parts):
            raise TypeError("a device array can be indexed only by integers and slices")
        return CpuArray(self._host[(*parts, ...)])

    def reshape(self, *shape: Any) -> "CpuArray":
        if not self.flags.c_contiguous:
            raise ValueError("a strided device array cannot be reshaped")
        return CpuArray(self._host.reshape(*shape))

    def view(self, dtype: DTypeLike) -> "CpuArray":
        return CpuArray(self._host.view(dtype))

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a device array does not convert to NumPy; use device.to_host")

    def __bool__(self) -> NoReturn:
        raise TypeError("a device array has no truth value; compare it with None, or use device.to_host")

    def __repr__(self) -> str:
        return f"CpuArray(shape={self.shape}, dtype={self.dtype})"


def memory_of(array: Any) -> HostArray:
    """The memory behind an array. Only the device itself may look."""
    host: HostArray = array._host
    return host


def address_of(array: CpuArray) -> int:
    if not array._address:
        array._address = array._host.ctypes.data
    return array._address
