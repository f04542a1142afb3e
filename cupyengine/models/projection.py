"""How a model calls one weight's product: through which `linear` variant, and with what around it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from cupyengine.device import Array, Device, DType
from cupyengine.ops.linear import Linear
from cupyengine.ops.small.activation import Activation
from cupyengine.ops.small.norm import NormLayer
from cupyengine.ops.small.permute import Permute


class Projection(ABC):
    @abstractmethod
    def run(self, graphed: bool, x: Array, out: Array, residual: Array | None = None) -> None:
        """As `Linear.run`. `graphed` says whether the step is being captured."""


@dataclass(frozen=True)
class Product(Projection):
    """One weight, with the variant for eager steps and the one for graphs. They may be the same."""

    eager: Linear
    graphed: Linear
    few_rows: int = 0
    """An eager step with no more rows than this takes the graphs' variant too."""

    def run(self, graphed: bool, x: Array, out: Array, residual: Array | None = None) -> None:
        (self.graphed if graphed or len(x) <= self.few_rows else self.eager).run(x, out, residual)


class Scratch:
    """Rows between two operations. They are reserved at load, so they never move under a graph."""

    def __init__(self, device: Device, dtype: DType, rows: int, name: str, size: int) -> None:
        self._device, self._name, self._size, self._dtype = device, name, size, dtype
        self(rows)

    def __call__(self, rows: int) -> Array:
        return self._device.scratch(f"projection {self._name}", (rows, self._size), self._dtype)


@dataclass(frozen=True)
class AfterReordering(Projection):
    """For act-order: the inputs are first put in the order of the weight's columns."""

    permute: Permute
    order: Array
    scratch: Scratch
    inner: Projection

    def run(self, graphed: bool, x: Array, out: Array, residual: Array | None = None) -> None:
        self.permute.run(x, self.order, reordered := self.scratch(len(x)))
        self.inner.run(graphed, reordered, out, residual)


@dataclass(frozen=True)
class AfterNorm(Projection):
    """With a norm that has a launch of its own."""

    norm: NormLayer
    scratch: Scratch
    inner: Projection

    def run(self, graphed: bool, x: Array, out: Array, residual: Array | None = None) -> None:
        self.norm.run(x, normed := self.scratch(len(x)))
        self.inner.run(graphed, normed, out, residual)


@dataclass(frozen=True)
class BeforeActivation(Projection):
    """With an activation that has a launch of its own."""

    activation: Activation
    scratch: Scratch
    inner: Projection

    def run(self, graphed: bool, x: Array, out: Array, residual: Array | None = None) -> None:
        assert residual is None  # no family adds an activation to the residual stream
        self.inner.run(graphed, x, product := self.scratch(len(x)))
        self.activation.run(product, out)
