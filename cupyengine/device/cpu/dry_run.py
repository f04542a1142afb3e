"""A device that runs nothing. It learns which kernels a variant would launch on a card, and how."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from cupyengine.device.base import Array, Shape
from cupyengine.device.cards import CONSTANT_LIMIT
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.dtypes import HostArray
from cupyengine.device.kernel import MAX_THREADS, Compiled, Dim3
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source


class Launches:
    """Stands in for a compiled kernel, and notes its largest launch. With no launch, `threads` stays 0."""

    static_shared, max_threads = 0, MAX_THREADS

    def __init__(self, source: Source, signature: Signature) -> None:
        self.source, self.signature = source, signature
        self.threads = self.dynamic_shared = 0

    def launch(self, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Any]) -> None:
        self.threads = max(self.threads, math.prod(block))
        self.dynamic_shared = max(self.dynamic_shared, shared)

    def constant(self, name: str) -> Array:
        return CpuDevice().zeros(CONSTANT_LIMIT, "uint8")


class DryRun(CpuDevice):
    def __init__(self, arch: int) -> None:
        super().__init__(arch=arch)
        self.capabilities = dataclasses.replace(self.capabilities, native_product=False)  # as on a card
        self.kernels: list[Launches] = []

    def _compile(self, source: Source, signature: Signature) -> Compiled:
        self.kernels.append(Launches(source, signature))
        return self.kernels[-1]

    def gemm(self, weight: Array) -> Callable[[Array, Array], None]:
        return lambda x, out: None


class Weightless(DryRun):
    """Its memory is never touched, so that a model of any size is built at once."""

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self.zeros(shape, dtype)

    def _write(self, array: Array, host: HostArray) -> None:
        pass
