"""Cases for the operations that work row by row: norm, activation, embedding and permute."""

from dataclasses import dataclass

import numpy as np

from cupyengine.device import FLOATS, Device, bfloat16, float16, float32, int32
from cupyengine.ops.base import wide
from cupyengine.ops.cases.base import (
    LARGE_VOCABULARY,
    Arrays,
    Buffers,
    Build,
    Call,
    Case,
    Cost,
    Helper,
    normal,
    unwritten,
)
from cupyengine.ops.small.activation import ActivationSpec, activate
from cupyengine.ops.small.embedding import EmbeddingSpec
from cupyengine.ops.small.norm import NormSpec, normalise
from cupyengine.ops.small.permute import PermuteSpec
from cupyengine.variant import Limits


def norm_weights(rng: np.random.Generator, spec: NormSpec) -> Arrays:
    weights = {"norm_weight": (1 + normal(rng, (spec.size,), float32, 0.3)).astype(spec.dtype)}
    return weights | ({"norm_bias": normal(rng, (spec.size,), spec.dtype, 0.3)} if spec.centered else {})


@dataclass(frozen=True)
class NormCase(Case):
    spec: NormSpec
    rows: int
    residual: bool = False

    def constants(self, rng: np.random.Generator) -> Arrays:
        return norm_weights(rng, self.spec)

    def arrays(self, rng: np.random.Generator) -> Arrays:
        shape, dtype = (self.rows, self.spec.size), self.spec.dtype
        # Rows run from where eps matters to where fp16 squares would overflow.
        x = ((normal(rng, shape, float32) + 0.5) * np.geomspace(300, 2e-3, self.rows)[:, None]).astype(dtype)
        residual = {"residual": normal(rng, shape, dtype)} if self.residual else {}
        out = normal(rng, shape, dtype) if self.spec.accumulate else unwritten(shape, dtype)
        return {"x": x, "out": out} | residual

    def expected(self, arrays: Arrays) -> Arrays:
        total = wide(arrays["x"]) + (wide(arrays["residual"]) if self.residual else 0)
        out = normalise(self.spec, total, arrays["norm_weight"], arrays.get("norm_bias"))
        out += wide(arrays["out"]) if self.spec.accumulate else 0
        return {"out": out} | ({"residual": total} if self.residual else {})

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        norm = build(device, self.spec, Limits())
        operands = [buffers.get(name) for name in ("x", "norm_weight", "norm_bias", "out", "residual")]
        return Call(lambda: norm.run(*operands))

    def cost(self) -> Cost:
        spec = self.spec
        vectors = self.rows * (2 + 2 * self.residual + spec.accumulate) + 1 + spec.centered
        return Cost(vectors * spec.size * spec.dtype.itemsize, 4 * self.rows * spec.size)


@dataclass(frozen=True)
class ActivationCase(Case):
    spec: ActivationSpec
    rows: int

    def arrays(self, rng: np.random.Generator) -> Arrays:
        spec = self.spec
        x = normal(rng, (self.rows, spec.input_size), spec.dtype, 3)
        x[0, :2] = -200, 200  # exp overflows
        return {"x": x, "out": unwritten((self.rows, spec.size), spec.dtype)}

    def expected(self, arrays: Arrays) -> Arrays:
        return {"out": activate(self.spec, arrays["x"])}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        activation = build(device, self.spec, Limits())
        return Call(lambda: activation.run(buffers["x"], buffers["out"]))

    def cost(self) -> Cost:
        spec = self.spec
        return Cost(self.rows * (spec.input_size + spec.size) * spec.dtype.itemsize, 0)


@dataclass(frozen=True)
class EmbeddingCase(Case):
    spec: EmbeddingSpec
    rows: int
    add: bool = False
    vocab_size: int = 51

    def arrays(self, rng: np.random.Generator) -> Arrays:
        shape, dtype = (self.rows, self.spec.size), self.spec.dtype
        ids = rng.integers(0, self.vocab_size, self.rows, int32)
        ids[-1] = self.vocab_size - 1
        return {
            "ids": ids,
            "table": normal(rng, (self.vocab_size, self.spec.size), dtype),
            "out": normal(rng, shape, dtype) if self.add else unwritten(shape, dtype),
        }

    def expected(self, arrays: Arrays) -> Arrays:
        rows = wide(arrays["table"][arrays["ids"]]) * self.spec.scale
        return {"out": rows + (wide(arrays["out"]) if self.add else 0)}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        embedding = build(device, self.spec, Limits())
        return Call(lambda: embedding.run(buffers["ids"], buffers["table"], buffers["out"], self.add))

    def cost(self) -> Cost:
        return Cost(self.rows * ((2 + self.add) * self.spec.size * self.spec.dtype.itemsize + 4), 0)


@dataclass(frozen=True)
class PermuteCase(Case):
    spec: PermuteSpec
    rows: int

    def arrays(self, rng: np.random.Generator) -> Arrays:
        shape, dtype = (self.rows, self.spec.size), self.spec.dtype
        order = rng.permutation(self.spec.size).astype(int32)
        return {"x": normal(rng, shape, dtype), "order": order, "out": unwritten(shape, dtype)}

    def expected(self, arrays: Arrays) -> Arrays:
        return {"out": wide(arrays["x"][:, arrays["order"]])}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        permute = build(device, self.spec, Limits())
        return Call(lambda: permute.run(buffers["x"], buffers["order"], buffers["out"]))

    def cost(self) -> Cost:
        return Cost(self.spec.size * (2 * self.rows * self.spec.dtype.itemsize + 4), 0)


def permute_cases() -> list[Case]:
    specs = [PermuteSpec(float32, 2056), PermuteSpec(float16, 2056), PermuteSpec(bfloat16, 37)]
    return [PermuteCase(spec, 3) for spec in specs]


def norm_cases() -> list[Case]:
    specs = [NormSpec(dtype, 576, 1e-5) for dtype in FLOATS]
    specs += [NormSpec(float32, 37, 1e-5, centered=True), NormSpec(bfloat16, 4104, 1e-5, centered=True)]
    specs.append(NormSpec(bfloat16, 1152, 1e-5, accumulate=True))
    return [NormCase(spec, 5, residual) for spec in specs for residual in (False, True)]


def activation_cases() -> list[Case]:
    specs = [ActivationSpec(dtype, size) for dtype in FLOATS for size in (8, 2056)]
    specs += [ActivationSpec(float32, 37), ActivationSpec(bfloat16, 264, "gelu_tanh")]
    specs += [ActivationSpec(float32, 264, "gelu_tanh")]
    specs += [ActivationSpec(bfloat16, 264, "geglu_tanh"), ActivationSpec(float32, 264, "gelu")]
    return [ActivationCase(spec, 3) for spec in specs]


def embedding_cases() -> list[Case]:
    specs = [
        *(EmbeddingSpec(dtype, 2056) for dtype in FLOATS),
        EmbeddingSpec(float32, 2056, scale=33.9),
        EmbeddingSpec(bfloat16, 37),
    ]
    found: list[Case] = [EmbeddingCase(spec, 7, add) for spec in specs for add in (False, True)]
    return [*found, EmbeddingCase(specs[-1], 7, vocab_size=LARGE_VOCABULARY)]
