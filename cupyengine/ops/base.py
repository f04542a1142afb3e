"""The base of every operation that runs on a device."""

import math
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from cupyengine.device import FLOATS, Device, DType, HostArray, bfloat16
from cupyengine.variant import Limits, Variant, ceil_div, missing_features

Spec = TypeVar("Spec")


class Operation(Variant, Generic[Spec]):
    """Compiles its kernels and allocates its workspace when built. `run` neither allocates nor waits."""

    dtypes: ClassVar[tuple[DType, ...]] = FLOATS
    capturable: ClassVar[bool] = True
    """Whether `run` is nothing but kernel launches, with grids that depend only on capacity."""
    needs_compiler: ClassVar[bool] = True
    tensor_cores: ClassVar[bool] = False
    """Whether its kernels use them, and so cannot take bfloat16 before sm_80."""
    approximate: ClassVar[bool] = False
    """Whether it gives up accuracy on purpose. Its error is then reported, and not held to a limit."""
    error_bound: ClassVar[float | None] = None
    """With `approximate`: the most error, over a row's norm, that it claims. `check` holds it to that."""

    def __init__(self, device: Device, spec: Spec, limits: Limits) -> None:
        self.device = device
        self.spec = spec
        self.limits = limits

    @classmethod
    def unsupported(cls, device: Device, spec: Spec) -> str | None:
        """Override to say why this variant cannot serve these shapes or this card."""
        return None


class OnHost:
    """Marks a `reference` variant: it copies to the host and computes there, with NumPy."""

    name = "reference"
    priority = -100
    capturable = False
    needs_compiler = False


def unavailable(variant: type[Operation[Any]], device: Device) -> str | None:
    """Why `variant` can serve nothing on `device`, if that is so."""
    return device.capabilities.no_kernels if variant.needs_compiler else None


def refusal(variant: type[Operation[Any]], device: Device, spec: Any) -> str | None:
    """Why `variant` cannot serve `spec` on `device`, or None if it can."""
    if why := unavailable(variant, device) or missing_features(variant, spec):
        return why
    dtype = getattr(spec, "dtype", None)
    if dtype is not None and dtype not in variant.dtypes:
        return f"it takes {' or '.join(map(str, variant.dtypes))}, not {dtype}"
    if variant.tensor_cores and dtype == bfloat16 and not device.capabilities.bfloat16:
        return f"sm_{device.capabilities.arch} has no bfloat16 tensor cores; use float16"
    return variant.unsupported(device, spec)


def vector_width(dtype: DType, *sizes: int) -> int:
    """The most elements, 16 bytes at most, that one access can move when rows have these sizes."""
    return math.gcd(16 // dtype.itemsize, *sizes)


def wide(array: HostArray) -> HostArray:
    """The array in float64, which references compute in."""
    return array.astype(np.float64)


def across_rows(rows: int, threads_per_row: int) -> tuple[tuple[int, int], int]:
    """A grid and a block for an elementwise kernel: `blockIdx.x` is the row, and `y` tiles it."""
    tiles = ceil_div(threads_per_row, 256)
    return (rows, tiles), 32 * ceil_div(threads_per_row, 32 * tiles)
