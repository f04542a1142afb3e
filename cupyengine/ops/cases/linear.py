"""Cases for the linear layer."""

from dataclasses import dataclass

import numpy as np

from cupyengine.device import FLOATS, Device, DType, bfloat16, float16, float32
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Case, Cost, Helper, normal, unwritten
from cupyengine.ops.cases.rows import norm_weights
from cupyengine.ops.linear import LinearSpec, project
from cupyengine.ops.small.activation import ActivationSpec
from cupyengine.ops.small.norm import NormLayer, NormSpec


@dataclass(frozen=True)
class LinearCase(Case):
    spec: LinearSpec
    rows: int
    residual: bool = False
    """Added in place, as the engine does."""

    def constants(self, rng: np.random.Generator) -> Arrays:
        spec = self.spec
        weights = {"weight": normal(rng, (spec.n, spec.k), spec.dtype, spec.k**-0.5)}
        if spec.bias:
            weights["bias"] = normal(rng, (spec.n,), spec.dtype, 0.5)
        return weights | (norm_weights(rng, spec.norm) if spec.norm else {})

    def arrays(self, rng: np.random.Generator) -> Arrays:
        spec, shape = self.spec, (self.rows, self.spec.out_size)
        x = (normal(rng, (self.rows, spec.k), FLOATS[0]) + 0.3) * rng.uniform(0.5, 3, (self.rows, 1))
        out = normal(rng, shape, spec.dtype) if self.residual else unwritten(shape, spec.dtype)
        return {"x": x.astype(spec.dtype), "out": out}

    def expected(self, arrays: Arrays) -> Arrays:
        optional = [arrays.get(name) for name in ("bias", "norm_weight", "norm_bias")]
        optional.append(arrays["out"] if self.residual else None)
        return {"out": project(self.spec, arrays["x"], arrays["weight"], *optional)}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        spec, norm, out = self.spec, None, buffers["out"]
        if spec.norm:
            norm = NormLayer(helper("norm", spec.norm), buffers["norm_weight"], buffers.get("norm_bias"))
        activation = helper("activation", spec.activation) if spec.activation else None
        linear = build(device, buffers["weight"], buffers.get("bias"), norm, activation)
        linear.reserve(self.rows)
        return Call(lambda: linear.run(buffers["x"], out, out if self.residual else None))

    def cost(self) -> Cost:
        spec = self.spec
        weights = spec.n * (spec.k + spec.bias) + (spec.k * (1 + spec.norm.centered) if spec.norm else 0)
        rows = self.rows * (spec.k + spec.out_size * (1 + self.residual))
        return Cost((weights + rows) * spec.dtype.itemsize, 2 * self.rows * spec.n * spec.k)


def cases() -> list[Case]:
    found: list[Case] = []
    for dtype in FLOATS:
        rms, layer = NormSpec(dtype, 576, 1e-5), NormSpec(dtype, 576, 1e-5, centered=True)
        found += [
            LinearCase(LinearSpec(dtype, 72, 576), 1),
            LinearCase(LinearSpec(dtype, 72, 576, bias=True), 9, residual=True),
            LinearCase(LinearSpec(dtype, 101, 576, norm=rms), 3),
            LinearCase(LinearSpec(dtype, 37, 45), 3),
            LinearCase(LinearSpec(dtype, 144, 576, norm=rms, activation=ActivationSpec(dtype, 72)), 17),
            LinearCase(
                LinearSpec(dtype, 264, 576, True, layer, ActivationSpec(dtype, 264, "gelu_tanh")), 5, True
            ),
        ]
    gelus = [ActivationSpec(bfloat16, 264, "geglu_tanh"), ActivationSpec(float32, 264, "gelu")]
    for gelu in (*gelus, ActivationSpec(float16, 264, "gelu")):
        found += [
            LinearCase(LinearSpec(gelu.dtype, gelu.input_size, 72, True, None, gelu), rows)
            for rows in (3, 40)
        ]
    return found + _tile_edges(bfloat16) + _tile_edges(float16)


def _tile_edges(dtype: DType) -> list[Case]:
    """Rows, N and K on each side of every size that a kernel is likely to tile them by."""

    def swiglu(size: int, k: int) -> LinearSpec:
        return LinearSpec(dtype, 2 * size, k, True, NormSpec(dtype, k, 1e-5), ActivationSpec(dtype, size))

    found: list[Case] = []
    for rows in (7, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129):
        found += [LinearCase(LinearSpec(dtype, 129, 72), rows, True), LinearCase(swiglu(65, 136), rows)]
    for rows in (2, 33):
        found += [LinearCase(LinearSpec(dtype, n, 64, bias=True), rows) for n in (15, 16, 17, 63, 64, 65)]
        found += [LinearCase(swiglu(9, k), rows, True) for k in (8, 32, 504, 512, 520, 2048, 2056)]
    return [*found, LinearCase(swiglu(72, 1096), 70), LinearCase(LinearSpec(dtype, 72, 1096), 40)]
