"""The feed-forward layer's activation."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cupyengine.device import Array, DType, HostArray
from cupyengine.ops.base import OnHost, Operation, wide


@dataclass(frozen=True)
class ActivationSpec:
    dtype: DType
    size: int
    """Of an output row."""
    function: Literal["swiglu", "gelu_tanh", "geglu_tanh", "gelu"] = "swiglu"
    """`gelu` is the exact one, `gelu_tanh` its usual approximation, and `geglu_tanh` has that as its gate."""

    @property
    def gated(self) -> bool:
        """Whether it reads the gate half of a row, then the up half."""
        return self.function in ("swiglu", "geglu_tanh")

    @property
    def features(self) -> tuple[str, ...]:
        return () if self.function in ("swiglu", "gelu_tanh") else (self.function,)

    @property
    def input_size(self) -> int:
        return 2 * self.size if self.gated else self.size


class Activation(Operation[ActivationSpec], ABC):
    kind = "activation"

    @abstractmethod
    def run(self, x: Array, out: Array) -> None:
        """`x` is [row, input_size] and `out` is [row, size]."""


def activate(spec: ActivationSpec, x: HostArray) -> HostArray:
    x, up = np.split(wide(x), 2, axis=-1) if spec.gated else (wide(x), 1)
    if spec.function == "swiglu":
        share = np.exp(-np.logaddexp(0, -x))
    elif spec.function == "gelu":
        share = 0.5 * np.vectorize(math.erfc)(-x / math.sqrt(2))
    else:
        share = 0.5 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    out: HostArray = x * share * up
    return out


class ReferenceActivation(OnHost, Activation):
    """NumPy in float64, on the host."""

    features = ("geglu_tanh", "gelu")

    def run(self, x: Array, out: Array) -> None:
        self.device.write(out, activate(self.spec, self.device.to_host(x)).astype(out.dtype))
