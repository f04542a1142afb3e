"""Launches a kernel as a programmatic dependent. CuPy has no launch attributes, so this calls the driver."""

import ctypes
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from cupyengine.device.kernel import Dim3

_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class _Attribute(ctypes.Structure):  # CUlaunchAttribute in cuda.h: its value is a union of 64 bytes
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_int * 16))


class _Config(ctypes.Structure):  # CUlaunchConfig
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("count", ctypes.c_uint),
    )


class DependentLauncher:
    """Owns the structures that `cuLaunchKernelEx` reads. It copies them, so every launch reuses them."""

    def __init__(self, card: Any, stream: Any, kernel: Any, parameters: int) -> None:
        """`kernel` is a `cupy.RawKernel`, and `card` must be current."""
        self._card, self._function = card, kernel.kernel  # which keeps its module loaded
        self._launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx
        self._launch.argtypes = (ctypes.POINTER(_Config), ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
        attribute = _Attribute(id=_PROGRAMMATIC_STREAM_SERIALIZATION, value=(1,))
        self._config = _Config(stream=stream.ptr, attributes=ctypes.pointer(attribute), count=1)
        self._values = (ctypes.c_uint64 * parameters)()
        first = ctypes.addressof(self._values)
        self._addresses = (ctypes.c_void_p * parameters)(*range(first, first + 8 * parameters, 8))

    def __call__(self, grid: Dim3, block: Dim3, arguments: Sequence[Any], shared_mem: int) -> None:
        """As a RawKernel is called. During a capture, the driver gives the graph a programmatic edge."""
        config = self._config
        config.grid, config.block, config.shared = grid, block, shared_mem
        self._values[:] = [_word(value) for value in arguments]
        self._card.use()  # a thread's first call may be this one, and the driver needs its context
        if status := self._launch(config, self._function.ptr, self._addresses, None):
            raise cupy.cuda.driver.CUDADriverError(status)


def _word(value: Any) -> int:
    if isinstance(value, np.generic):
        return int.from_bytes(value.tobytes(), "little")
    return 0 if value is None else int(value.data.ptr)
