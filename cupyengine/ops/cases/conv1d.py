"""Cases for the plain one-dimensional convolution."""

from dataclasses import dataclass

import numpy as np

from cupyengine.device import FLOATS, Device, bfloat16, float16, float32
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Case, Cost, Helper, normal, unwritten
from cupyengine.ops.conv1d import Conv1dSpec, correlate
from cupyengine.variant import Limits


@dataclass(frozen=True)
class Conv1dCase(Case):
    spec: Conv1dSpec
    signals: int
    length: int

    def arrays(self, rng: np.random.Generator) -> Arrays:
        """The ends of the filter and of each signal are heavy, so that losing one shows."""
        spec = self.spec
        x, taps = normal(rng, (self.signals, self.length), spec.dtype), normal(rng, (spec.taps,), float32)
        taps *= spec.taps**-0.5
        x[:, [0, -1]], taps[[0, -1]] = (8, -6), (0.75, -0.5)
        out = unwritten((self.signals, spec.out_length(self.length)), spec.dtype)
        return {"x": x, "taps": taps.astype(spec.dtype), "out": out}

    def expected(self, arrays: Arrays) -> Arrays:
        return {"out": correlate(self.spec, arrays["x"], arrays["taps"])}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        conv = build(device, self.spec, Limits())
        return Call(lambda: conv.run(buffers["x"], buffers["taps"], buffers["out"]))

    def cost(self) -> Cost:
        spec = self.spec
        outputs = self.signals * spec.out_length(self.length)
        elements = self.signals * self.length + spec.taps + outputs
        return Cost(elements * spec.dtype.itemsize, 2 * outputs * spec.taps)


def cases() -> list[Case]:
    """Odd lengths start each signal at another alignment."""
    found: list[Case] = []
    for dtype, short in zip(FLOATS, (5, 4, 9), strict=True):
        found += [
            Conv1dCase(Conv1dSpec(dtype, short), 1, 1),
            Conv1dCase(Conv1dSpec(dtype, short, "valid"), 3, short),
            Conv1dCase(Conv1dSpec(dtype, short, "valid"), 9, 262),
            Conv1dCase(Conv1dSpec(dtype, short), 9, 257),
            Conv1dCase(Conv1dSpec(dtype, short, "causal"), 2, 1024),
            Conv1dCase(Conv1dSpec(dtype, 32), 2, 1023),
            Conv1dCase(Conv1dSpec(dtype, 257, "causal"), 2, 100),
            Conv1dCase(Conv1dSpec(dtype, 2047, "valid"), 2, 2347),
        ]
    found += [Conv1dCase(Conv1dSpec(float32, 5), 2, length) for length in (4095, 4096, 4097)]
    found += [
        Conv1dCase(Conv1dSpec(float32, 1), 2, 33),
        Conv1dCase(Conv1dSpec(bfloat16, 16, "valid"), 3, 1603),
        Conv1dCase(Conv1dSpec(float32, 2047), 1, 2049),
        Conv1dCase(Conv1dSpec(float16, 4, "causal"), 2, 8193),
        Conv1dCase(Conv1dSpec(float16, 65), 2, 8193),
        Conv1dCase(Conv1dSpec(bfloat16, 4100), 1, 500),
    ]
    return found
