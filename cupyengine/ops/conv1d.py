"""Plain one-dimensional convolution of a batch of signals with one filter.

The filter is not flipped: `out[i] = sum(filter[k] * x[i + k - left])`, with zeros outside the signal.
That is torch's `conv1d` and NumPy's `correlate`; reverse the filter to get NumPy's `convolve`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cupyengine.device import Array, DType, HostArray
from cupyengine.errors import InputError, unknown
from cupyengine.ops.base import OnHost, Operation, wide

PADDINGS = ("valid", "same", "causal")
MAX_LENGTH = 2 * 10**9
"""Of a signal and its filter together. Kernels index a signal, and a tile past its end, with an int."""


@dataclass(frozen=True)
class Conv1dSpec:
    dtype: DType
    taps: int
    padding: Literal["valid", "same", "causal"] = "same"

    def __post_init__(self) -> None:
        if self.taps < 1:
            raise InputError(f"a filter needs 1 tap or more, not {self.taps}")
        if self.padding not in PADDINGS:
            raise InputError(unknown("padding", self.padding, PADDINGS))

    @property
    def left(self) -> int:
        """Zeros before the signal. With `same` and an even filter, the odd one goes after, as in torch."""
        return {"valid": 0, "same": (self.taps - 1) // 2, "causal": self.taps - 1}[self.padding]

    def out_length(self, length: int) -> int:
        least = self.taps if self.padding == "valid" else 1
        if length < least:
            raise InputError(
                f"{self.taps} taps with {self.padding} padding need a signal of {least} or more, not {length}"
            )
        if length + self.taps > MAX_LENGTH:
            raise InputError(f"a signal of {length:,} and its filter pass {MAX_LENGTH:,}; cut it into rows")
        return length - least + 1


class Conv1d(Operation[Conv1dSpec], ABC):
    kind = "conv1d"

    @abstractmethod
    def run(self, x: Array, taps: Array, out: Array) -> None:
        """`x` is [signal, length], `taps` is the filter, and `out` is [signal, out_length(length)]."""

    def sizes(self, x: Array, taps: Array, out: Array) -> tuple[int, int, int]:
        """The number of signals, their length and the output's. Refuses arrays that do not fit."""
        if len(x.shape) == 2 and len(x) and taps.shape == (self.spec.taps,):
            signals, length = x.shape
            if out.shape == (signals, self.spec.out_length(length)):
                return signals, length, out.shape[1]
        raise InputError(
            f"conv1d with {self.spec.taps} taps and {self.spec.padding} padding cannot take signals "
            f"{x.shape} and a filter {taps.shape} to an output {out.shape}"
        )


def correlate(spec: Conv1dSpec, x: HostArray, taps: HostArray) -> HostArray:
    right = spec.out_length(x.shape[1]) + spec.taps - 1 - x.shape[1] - spec.left
    return np.stack([np.correlate(np.pad(wide(row), (spec.left, right)), wide(taps)) for row in x])


class ReferenceConv1d(OnHost, Conv1d):
    """NumPy in float64, on the host."""

    def run(self, x: Array, taps: Array, out: Array) -> None:
        self.sizes(x, taps, out)
        result = correlate(self.spec, self.device.to_host(x), self.device.to_host(taps))
        self.device.write(out, result.astype(out.dtype))
