"""RMSNorm and LayerNorm over rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from cupyengine.device import Array, DType, HostArray
from cupyengine.ops.base import OnHost, Operation, wide


@dataclass(frozen=True)
class NormSpec:
    dtype: DType
    size: int
    eps: float
    centered: bool = False
    """LayerNorm, which subtracts the mean, in place of RMSNorm."""
    accumulate: bool = False
    """Whether the result is added to `out`."""

    @property
    def features(self) -> tuple[str, ...]:
        return ("accumulate",) if self.accumulate else ()


class Norm(Operation[NormSpec], ABC):
    kind = "norm"

    @abstractmethod
    def run(
        self, x: Array, weight: Array, bias: Array | None, out: Array, residual: Array | None = None
    ) -> None:
        """Normalises the rows of `x` into `out`. A `residual` first gets `x` added, and takes its place."""


@dataclass(frozen=True)
class NormLayer:
    """A norm with its weights, as a `Linear` receives it: to run as it is, or to fold in."""

    operation: Norm
    weight: Array
    bias: Array | None = None

    @property
    def spec(self) -> NormSpec:
        return self.operation.spec

    def run(self, x: Array, out: Array) -> None:
        self.operation.run(x, self.weight, self.bias, out)


def normalise(spec: NormSpec, x: HostArray, weight: HostArray, bias: HostArray | None = None) -> HostArray:
    x = wide(x)
    if spec.centered:
        x = x - x.mean(-1, keepdims=True)
    out: HostArray = x / np.sqrt((x * x).mean(-1, keepdims=True) + spec.eps) * wide(weight)
    return out if bias is None else out + wide(bias)


class ReferenceNorm(OnHost, Norm):
    """NumPy in float64, on the host."""

    features = ("accumulate",)

    def run(
        self, x: Array, weight: Array, bias: Array | None, out: Array, residual: Array | None = None
    ) -> None:
        read = self.device.to_host
        rows = read(x)
        if residual is not None:
            rows = (wide(rows) + wide(read(residual))).astype(residual.dtype)
            self.device.write(residual, rows)
        result = normalise(self.spec, rows, read(weight), None if bias is None else read(bias))
        if self.spec.accumulate:
            result += wide(read(out))
        self.device.write(out, result.astype(out.dtype))
