"""Cases for the causal depthwise convolution."""

from dataclasses import dataclass

import numpy as np

from cupyengine.device import Device, bfloat16, float16, float32
from cupyengine.ops.base import wide
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Case, Cost, Helper, normal, unwritten
from cupyengine.ops.cases.paging import Paging, start, with_spare_rows
from cupyengine.ops.conv import ConvSpec, convolve


@dataclass(frozen=True)
class ConvCase(Case):
    spec: ConvSpec
    kv_lens: tuple[int, ...]
    query_lens: tuple[int, ...] = ()
    """Left out for decode: one token each."""
    bias: bool = False
    spare_rows: int = 0

    @property
    def paging(self) -> Paging:
        query_lens = self.query_lens or (1,) * len(self.kv_lens)
        return Paging(query_lens, self.kv_lens, self.spec.block_size, self.spare_rows)

    def constants(self, rng: np.random.Generator) -> Arrays:
        spec = self.spec
        weights = {"taps": normal(rng, (spec.width, spec.channels), spec.dtype, spec.width**-0.5)}
        return weights | ({"bias": normal(rng, (spec.channels,), spec.dtype, 0.5)} if self.bias else {})

    def arrays(self, rng: np.random.Generator) -> Arrays:
        """Of the rings, only the rows that the step has to read hold numbers."""
        spec, paging, history = self.spec, self.paging, self.spec.width - 1
        arrays = paging.arrays(rng)
        rings = unwritten((paging.num_blocks, history, spec.channels), spec.dtype)
        for seq, first in enumerate(arrays["kv_lens"] - np.diff(arrays["query_starts"])):
            earlier = np.arange(max(first - history, 0), first)
            blocks = arrays["block_tables"][seq, earlier // spec.block_size]
            rings[blocks, earlier % history] = normal(rng, (len(earlier), spec.channels), spec.dtype)
        return arrays | {
            "x": normal(rng, (paging.num_tokens, spec.input_size), spec.dtype),
            "rings": rings,
            "out": unwritten((paging.num_tokens, spec.channels), spec.dtype),
        }

    def expected(self, arrays: Arrays) -> Arrays:
        rings, weights = arrays["rings"].copy(), (arrays["taps"], arrays.get("bias"))
        paging = (arrays[name] for name in ("query_starts", "kv_lens", "block_tables"))
        out = convolve(self.spec, arrays["x"], *weights, rings, *paging)
        return {"out": out, "rings": wide(rings)}

    def accepted(self, arrays: Arrays, got: Arrays) -> Arrays:
        expected = self.expected(arrays)
        return expected | {"out": with_spare_rows(expected["out"], got["out"], arrays)}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        conv, batch = build(device, self.spec, self.paging.limits), self.paging.batch(device, buffers)

        def plan(arrays: Arrays) -> None:
            start(batch, arrays)
            batch.upload.send()

        operands = [buffers.get(name) for name in ("x", "taps", "bias", "rings", "out")]
        return Call(lambda: conv.run(batch, *operands), plan)

    def cost(self) -> Cost:
        spec, tokens, history = self.spec, self.paging.num_tokens, self.spec.width - 1
        rows = spec.width + self.bias
        for queries, length in zip(self.paging.query_lens, self.kv_lens, strict=True):
            if length:
                per_block = np.bincount(np.arange(length - queries, length) // spec.block_size)
                rows += min(length - queries, history) + int(np.minimum(per_block, history).sum())
        elements = rows * spec.channels + tokens * (spec.input_size + spec.channels)
        return Cost(elements * spec.dtype.itemsize, 2 * tokens * spec.channels * (spec.width + spec.gated))


def cases() -> list[Case]:
    """Specs are few, because each is a compilation."""
    found: list[Case] = []
    for spec, bias in (
        (ConvSpec(bfloat16, 1032, 3, block_size=64, gated=True), False),
        (ConvSpec(float16, 64, 4, silu=True), True),
        (ConvSpec(float32, 37, 2, block_size=5, silu=True, gated=True), True),
        (ConvSpec(float32, 12, 5, block_size=3), False),  # the history spans blocks
    ):
        edge, prompts = spec.block_size, (1, 2, 7, 8, 9, 17)
        found += [
            ConvCase(spec, (1,), bias=bias),
            ConvCase(spec, (0, 1, 2, 3, 4, edge, edge + 1, edge + 2, 300), bias=bias),
            ConvCase(spec, prompts, prompts, bias),
            # Chunks that start at, just after and just before the start of a block.
            ConvCase(
                spec, (edge + 2, edge + 3, edge + 1, 2 * edge + 11, 0, 9), (2, 2, 2, edge + 10, 1, 1), bias
            ),
        ]
    found.append(ConvCase(ConvSpec(float16, 64, 4, silu=True), (1025,), (1025,)))
    found.append(ConvCase(ConvSpec(float16, 64, 4, silu=True), (40, 17, 9, 0), (20, 1, 2, 0), spare_rows=9))
    return found
