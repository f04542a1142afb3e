"""The layers that families are made of. Each adds its result to the hidden state, in place."""

import math
from dataclasses import dataclass
from typing import Protocol

from cupyengine.device import Array, Device, DType
from cupyengine.models.op_factory import AttentionPair, Projection
from cupyengine.ops.batch import Batch
from cupyengine.ops.conv import Conv
from cupyengine.ops.small.rope import Rope, RopeWeights

Shapes = dict[str, tuple[int, ...]]


class Workspace:
    """The activations, allocated once for the largest step. Layers that use a name share its memory."""

    def __init__(self, device: Device, dtype: DType, rows: int, shapes: list[Shapes]) -> None:
        widths: dict[str, int] = {}
        for name, shape in (item for layer in shapes for item in layer.items()):
            widths[name] = max(widths.get(name, 0), math.prod(shape))
        self._memory = {name: device.empty(rows * width, dtype) for name, width in widths.items()}

    def view(self, name: str, *shape: int) -> Array:
        return self._memory[name][: math.prod(shape)].reshape(shape)


class ForwardContext:
    """One step's trip through the layers."""

    def __init__(self, batch: Batch, workspace: Workspace, graphed: bool) -> None:
        self.batch = batch
        self.graphed = graphed
        self._workspace = workspace
        self._views: dict[tuple[str, tuple[int, ...]], Array] = {}

    def buffer(self, name: str, *row_shape: int) -> Array:
        """A row per token of the step."""
        key = (name, row_shape)
        if key not in self._views:
            self._views[key] = self._workspace.view(name, self.batch.num_tokens, *row_shape)
        return self._views[key]


class Layer(Protocol):
    @property
    def buffers(self) -> Shapes:
        """The activations that it uses, with the shape of one token's row."""

    @property
    def state(self) -> list[tuple[int, ...]]:
        """The shape of each thing that it keeps in every cache block."""

    def run(self, context: ForwardContext, hidden: Array, state: list[Array]) -> None:
        """`state` has a [block, *shape] array for each of those."""


@dataclass(frozen=True)
class SelfAttention:
    qkv: Projection
    rope: Rope
    rope_weights: RopeWeights
    attention: AttentionPair
    output: Projection

    @property
    def buffers(self) -> Shapes:
        spec = self.rope.spec
        heads = (spec.num_heads, spec.head_dim)
        return {"projected": (self.qkv.eager.spec.n,), "queries": heads, "mixed": heads}

    @property
    def state(self) -> list[tuple[int, ...]]:
        spec = self.rope.spec
        return [(spec.num_kv_heads, spec.block_size, spec.head_dim)] * 2

    def run(self, context: ForwardContext, hidden: Array, state: list[Array]) -> None:
        heads, dim, batch = self.rope.spec.num_heads, self.rope.spec.head_dim, context.batch
        qkv, q = context.buffer("projected", self.qkv.eager.spec.n), context.buffer("queries", heads, dim)
        self.qkv.run(context.graphed, hidden, qkv)
        self.rope.run(batch, qkv, self.rope_weights, q, *state)
        self.attention.serving(batch).run(batch, q, state[0], state[1], context.buffer("mixed", heads, dim))
        self.output.run(context.graphed, context.buffer("mixed", heads * dim), hidden, hidden)


@dataclass(frozen=True)
class GatedConv:
    input: Projection
    conv: Conv
    taps: Array
    bias: Array | None
    output: Projection

    @property
    def buffers(self) -> Shapes:
        return {"projected": (self.conv.spec.input_size,), "mixed": (self.conv.spec.channels,)}

    @property
    def state(self) -> list[tuple[int, ...]]:
        return [(self.conv.spec.width - 1, self.conv.spec.channels)]

    def run(self, context: ForwardContext, hidden: Array, state: list[Array]) -> None:
        spec = self.conv.spec
        projected, mixed = (
            context.buffer("projected", spec.input_size),
            context.buffer("mixed", spec.channels),
        )
        self.input.run(context.graphed, hidden, projected)
        self.conv.run(context.batch, projected, self.taps, self.bias, state[0], mixed)
        self.output.run(context.graphed, mixed, hidden, hidden)


@dataclass(frozen=True)
class FeedForward:
    up: Projection
    down: Projection

    @property
    def buffers(self) -> Shapes:
        return {"projected": (self.down.eager.spec.k,)}

    @property
    def state(self) -> list[tuple[int, ...]]:
        return []

    def run(self, context: ForwardContext, hidden: Array, state: list[Array]) -> None:
        activated = context.buffer("projected", self.down.eager.spec.k)
        self.up.run(context.graphed, hidden, activated)
        self.down.run(context.graphed, activated, hidden, hidden)
