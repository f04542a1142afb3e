"""Reorders the columns of a product's input, for weights whose columns GPTQ's act-order has sorted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from cupyengine.device import Array, DType
from cupyengine.ops.base import OnHost, Operation


@dataclass(frozen=True)
class PermuteSpec:
    dtype: DType
    size: int


class Permute(Operation[PermuteSpec], ABC):
    kind = "permute"

    @abstractmethod
    def run(self, x: Array, order: Array, out: Array) -> None:
        """Sets `out[row, j]` to `x[row, order[j]]`. `out` is never `x`."""


class ReferencePermute(OnHost, Permute):
    """NumPy's indexing, on the host."""

    def run(self, x: Array, order: Array, out: Array) -> None:
        self.device.write(out, self.device.to_host(x)[:, self.device.to_host(order)])
