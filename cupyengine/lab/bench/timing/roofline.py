"""The device's ceilings, measured in the same run as the kernels that are held against them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cupyengine.device import Array, Device, DType, float32
from cupyengine.lab.bench.timing.rounds import TimeBudget, interleave, on_device
from cupyengine.ops.cases.base import normal

_BUDGET = TimeBudget(min_rounds=5, max_time_s=0.1)
# The rows of the copy, at 8 KiB each, and the bytes in a row of the GEMM's matrices.
_GPU_SIZES, _EMULATED_SIZES = (2**16, 2**14), (2**12, 2**10)


class Roofline:
    """Owns the device's bandwidth and arithmetic rates. Each is measured when it is first needed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._copy_rows, self._gemm_bytes = _EMULATED_SIZES if device.capabilities.emulated else _GPU_SIZES
        self._flop_rates: dict[DType, float] = {}

    @cached_property
    def bandwidth(self) -> float:
        """Bytes read plus bytes written per second, by a large copy."""
        source = self._random(self._copy_rows, 2**11, float32)
        target = self._device.empty(source.shape, float32)
        return 2 * source.nbytes / self._seconds(lambda: self._device.copy(target, source))

    def flop_rate(self, dtype: DType) -> float:
        """Of the library's GEMM, on large square matrices."""
        if dtype not in self._flop_rates:
            size = self._gemm_bytes // dtype.itemsize
            x, weight = self._random(size, size, dtype), self._random(size, size, dtype)
            out, multiply = self._device.empty((size, size), dtype), self._device.gemm(weight)
            self._flop_rates[dtype] = 2 * size**3 / self._seconds(lambda: multiply(x, out))
        return self._flop_rates[dtype]

    def _random(self, rows: int, columns: int, dtype: DType) -> Array:
        """Zeros draw less power, and so run faster than real data."""
        band = normal(np.random.default_rng(0), (min(rows, 512), columns), dtype, columns**-0.25)
        array = self._device.empty((rows, columns), dtype)
        for start in range(0, rows, len(band)):
            self._device.write(array[start : start + len(band)], band)
        return array

    def _seconds(self, work: Callable[[], None]) -> float:
        work()  # a library's first call sets it up
        timed = on_device(self._device, work, before=lambda: None)
        return min(interleave({0: timed}, _BUDGET)[0])  # a ceiling is the best that was seen
