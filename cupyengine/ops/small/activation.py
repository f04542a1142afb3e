"""The feed-forward layer's activation."""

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
    function: Literal["swiglu", "gelu_tanh"] = "swiglu"

    @property
    def input_size(self) -> int:
        """SwiGLU reads the gate half of a row, then the up half."""
        return 2 * self.size if self.function == "swiglu" else self.size


class Activation(Operation[ActivationSpec], ABC):
    kind = "activation"

    @abstractmethod
    def run(self, x: Array, out: Array) -> None:
        """`x` is [row, input_size] and `out` is [row, size]."""


def activate(spec: ActivationSpec, x: HostArray) -> HostArray:
    x = wide(x)
    if spec.function == "swiglu":
        gate, up = np.split(x, 2, axis=-1)
        out: HostArray = gate * np.exp(-np.logaddexp(0, -gate)) * up
    else:
        out = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return out


class ReferenceActivation(OnHost, Activation):
    """NumPy in float64, on the host."""

    def run(self, x: Array, out: Array) -> None:
        self.device.write(out, activate(self.spec, self.device.to_host(x)).astype(out.dtype))
