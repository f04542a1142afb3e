"""Cases for the linear layer."""

from dataclasses import dataclass

import numpy as np

from cupyengine.device import FLOATS, Array, Device, DType, bfloat16, float16, float32
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Case, Cost, Helper, normal, unwritten
from cupyengine.ops.cases.rows import norm_weights
from cupyengine.ops.linear import LinearSpec, project
from cupyengine.ops.packed import PackedWeight, Packing, dequantise, pack
from cupyengine.ops.small.activation import ActivationSpec
from cupyengine.ops.small.norm import NormLayer, NormSpec
from cupyengine.variant import ceil_div


@dataclass(frozen=True)
class LinearCase(Case):
    spec: LinearSpec
    rows: int
    residual: bool = False
    """Added in place, as the engine does."""

    def constants(self, rng: np.random.Generator) -> Arrays:
        spec = self.spec
        if spec.packing:
            weights = _packed_weights(rng, spec.packing, spec.n, spec.k, spec.dtype)
        else:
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
        if packing := self.spec.packing:
            weight = dequantise(packing, self.spec.k, arrays["codes"], arrays["scales"], arrays.get("zeros"))
        else:
            weight = arrays["weight"]
        return {"out": project(self.spec, arrays["x"], weight, *optional)}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        spec, norm, out = self.spec, None, buffers["out"]
        if spec.norm:
            norm = NormLayer(helper("norm", spec.norm), buffers["norm_weight"], buffers.get("norm_bias"))
        activation = helper("activation", spec.activation) if spec.activation else None
        linear = build(device, self._weight(buffers), buffers.get("bias"), norm, activation)
        linear.reserve(self.rows)
        return Call(lambda: linear.run(buffers["x"], out, out if self.residual else None))

    def _weight(self, buffers: Buffers) -> Array | PackedWeight:
        spec = self.spec
        if not spec.packing:
            return buffers["weight"]
        return PackedWeight(spec.packing, spec.k, buffers["codes"], buffers["scales"], buffers.get("zeros"))

    def cost(self) -> Cost:
        spec = self.spec
        vectors = spec.n * spec.bias + (spec.k * (1 + spec.norm.centered) if spec.norm else 0)
        rows = self.rows * (spec.k + spec.out_size * (1 + self.residual))
        return Cost(
            spec.weight_bytes + (vectors + rows) * spec.dtype.itemsize, 2 * self.rows * spec.n * spec.k
        )


def _packed_weights(rng: np.random.Generator, packing: Packing, n: int, k: int, dtype: DType) -> Arrays:
    """Every code occurs, and neighbouring groups differ widely in scale and zero, so a mix-up shows."""
    groups, levels = (n, ceil_div(k, packing.group or k)), 2**packing.bits
    codes, spread = rng.integers(levels, size=(n, k), dtype=np.uint8), levels / 3
    if packing.format == "fp8":
        codes[codes & 0x7F == 0x7F] = 0  # NaN
        spread = 100
    scales = 2 ** rng.uniform(-1.5, 1, groups) * k**-0.5 / spread
    zeros = rng.integers(levels, size=groups) if packing.zeros else None
    return pack(packing, codes, scales.astype(dtype), zeros)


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
    return found + _tile_edges(bfloat16) + _tile_edges(float16) + _packed()


def _packed() -> list[Case]:
    """Each format in each dtype, with every group size. A K of 576 ends in half an int4 tile."""

    def plain(dtype: DType, k: int, packing: Packing, rows: int) -> Case:
        return LinearCase(LinearSpec(dtype, 37, k, True, packing=packing), rows, True)

    def swiglu(dtype: DType, k: int, packing: Packing, rows: int, size: int = 20) -> Case:
        fused = (NormSpec(dtype, k, 1e-5), ActivationSpec(dtype, size))
        return LinearCase(LinearSpec(dtype, 2 * size, k, False, *fused, packing), rows)

    return [
        swiglu(float16, 576, Packing("int4", 64, True), 1),
        *(swiglu(float16, 1096, Packing("int4", 64, True), rows, 293) for rows in (2, 17)),
        swiglu(float16, 200, Packing("int4", 32), 8),
        plain(bfloat16, 4224, Packing("int4", 128, True), 3),
        plain(float32, 72, Packing("int4"), 9),
        plain(float32, 576, Packing("int4", 32, True), 33),
        swiglu(bfloat16, 576, Packing("int8"), 1),
        plain(float16, 2112, Packing("int8", 128, True), 5),
        plain(float16, 72, Packing("int8", 128, True), 17),
        plain(float32, 45, Packing("int8", 0, True), 2),
        plain(bfloat16, 576, Packing("fp8", 128), 2),
        swiglu(float16, 1096, Packing("fp8"), 7),
        plain(float32, 200, Packing("fp8", 64), 2),
    ]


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
    found.append(LinearCase(swiglu(190, 72) if dtype == float16 else LinearSpec(dtype, 380, 72), 250))
    return [*found, LinearCase(swiglu(72, 1096), 70), LinearCase(LinearSpec(dtype, 72, 1096), 40)]
