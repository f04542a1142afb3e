"""A matrix product with what surrounds it: `activation(norm(x) @ weight.T + bias) + residual`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cupyengine.device import Array, Device, DType, HostArray
from cupyengine.ops.base import OnHost, Operation, across_rows, vector_width, wide
from cupyengine.ops.packed import PackedWeight, Packing, dequantise
from cupyengine.ops.small.activation import Activation, ActivationSpec, activate
from cupyengine.ops.small.norm import NormLayer, NormSpec, normalise


@dataclass(frozen=True)
class LinearSpec:
    dtype: DType
    n: int
    k: int
    bias: bool = False
    norm: NormSpec | None = None
    activation: ActivationSpec | None = None
    packing: Packing | None = None

    @property
    def out_size(self) -> int:
        return self.activation.size if self.activation else self.n

    @property
    def features(self) -> tuple[str, ...]:
        """Its activation's, since a variant may fuse that, and the format of a packed weight."""
        fused = self.activation.features if self.activation else ()
        return (*fused, f"packed:{self.packing.format}") if self.packing else fused

    @property
    def weight_bytes(self) -> int:
        """Of the matrix, with its scales and zeros."""
        if self.packing:
            return self.packing.nbytes(self.n, self.k, self.dtype)
        return self.n * self.k * self.dtype.itemsize

    @staticmethod
    def of(
        weight: Array | PackedWeight,
        bias: Array | None,
        norm: NormLayer | None,
        activation: Activation | None,
    ) -> "LinearSpec":
        n, k = weight.shape
        specs = (norm.spec if norm else None, activation.spec if activation else None)
        packing = weight.packing if isinstance(weight, PackedWeight) else None
        return LinearSpec(weight.dtype, n, k, bias is not None, *specs, packing)


class Linear(Operation[LinearSpec], ABC):
    """
    One per weight, which is [N, K] and never changes. With a gate, it has gate rows, then up rows.
    With `spec.packing`, `self.weight` is the codes, beside `self.scales` and `self.zeros` (see packed.py).
    """

    kind = "linear"

    def __init__(
        self,
        device: Device,
        weight: Array | PackedWeight,
        bias: Array | None,
        norm: NormLayer | None,
        activation: Activation | None,
    ) -> None:
        self.device = device
        self.spec = LinearSpec.of(weight, bias, norm, activation)
        self.scales: Array | None = None
        self.zeros: Array | None = None
        if isinstance(weight, PackedWeight):
            self.scales, self.zeros, weight = weight.scales, weight.zeros, weight.codes
        self.weight = weight
        self.bias = bias
        self.norm = norm
        self.activation = activation

    def reserve(self, rows: int) -> None:
        """Called once before any `run`, with the most rows that it will get. Allocate here."""

    def expander(self) -> Callable[[], Array]:
        """
        For a packed weight; ask in `reserve`. Each call of the result dequantises it, in one launch, into a
        dense [N, K] scratch array that all the weights share.
        """
        device, spec, packing = self.device, self.spec, self.spec.packing
        assert packing and self.scales is not None
        vector = vector_width(spec.dtype, spec.k)
        defines = {"BITS": packing.bits, "FP8": packing.format == "fp8", "VECTOR": vector}
        kernel = device.kernel("linear/expand.cu", "expand", {"DTYPE": spec.dtype, **defines})
        quarters, group_shift = self.weight.shape[1] // 16, (packing.group or 2**30).bit_length() - 1
        arrays = (self.weight, self.scales, self.zeros)
        sizes = (spec.k, quarters, self.scales.shape[1], group_shift, packing.middle)
        scratch = partial(device.scratch, "expanded weight", (spec.n, spec.k), spec.dtype)
        scratch()

        def expand() -> Array:
            dense = scratch()
            kernel(*across_rows(spec.n, quarters), *arrays, dense, *sizes)
            return dense

        return expand

    @abstractmethod
    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        """`x` is [row, K]. `out` and `residual` are [row, out_size], and may be the same array."""


def project(
    spec: LinearSpec,
    x: HostArray,
    weight: HostArray,
    bias: HostArray | None = None,
    norm_weight: HostArray | None = None,
    norm_bias: HostArray | None = None,
    residual: HostArray | None = None,
) -> HostArray:
    if spec.norm and norm_weight is not None:
        x = normalise(spec.norm, x, norm_weight, norm_bias)
    out: HostArray = wide(x) @ weight.astype(np.float64, copy=False).T
    if bias is not None:
        out = out + wide(bias)
    if spec.activation:
        out = activate(spec.activation, out)
    return out if residual is None else out + wide(residual)


def host_weight(linear: Linear) -> HostArray:
    """A copy of its weight [N, K] on the host, dequantised if it is packed."""
    arrays = (linear.weight, linear.scales, linear.zeros)
    stored = [linear.device.to_host(array) for array in arrays if array is not None]
    return dequantise(linear.spec.packing, linear.spec.k, *stored) if linear.spec.packing else stored[0]


class ReferenceLinear(OnHost, Linear):
    """NumPy in float64, on the host, where it keeps a copy of the weights."""

    features = ("geglu_tanh", "gelu", "packed")

    def reserve(self, rows: int) -> None:
        norm = (self.norm.weight, self.norm.bias) if self.norm else (None, None)
        self._weight = wide(host_weight(self))
        self._bias, self._norm_weight, self._norm_bias = map(self._read, (self.bias, *norm))

    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        constants = (self._weight, self._bias, self._norm_weight, self._norm_bias)
        result = project(self.spec, self.device.to_host(x), *constants, self._read(residual))
        self.device.write(out, result.astype(out.dtype))

    def _read(self, array: Array | None) -> HostArray | None:
        return None if array is None else self.device.to_host(array)
