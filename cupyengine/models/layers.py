"""
The pieces that a family's `forward` calls. Each is an operation with its weights. A call returns a view
of the workspace, which holds until the next call that writes the buffer of that name.
"""

from dataclasses import dataclass

from cupyengine.device import Array
from cupyengine.models.attention_pair import AttentionPair
from cupyengine.models.projection import Projection
from cupyengine.models.workspace import ForwardContext
from cupyengine.ops.conv import Conv
from cupyengine.ops.planes import LayerCache
from cupyengine.ops.small.norm import NormLayer
from cupyengine.ops.small.rope import Rope, RopeSpec, RopeWeights


@dataclass(frozen=True)
class FusedLinear:
    """`activation(norm(x) @ weight.T + bias)`, of which all but the product is optional."""

    projection: Projection
    size: int
    buffer: str

    def __call__(self, context: ForwardContext, x: Array) -> Array:
        out = context.buffer(self.buffer, self.size)
        self.projection.run(context.graphed, x, out)
        return out


@dataclass(frozen=True)
class ResidualLinear:
    """`add_to += x @ weight.T + bias`."""

    projection: Projection

    def __call__(self, context: ForwardContext, x: Array, *, add_to: Array) -> None:
        self.projection.run(context.graphed, x, add_to, add_to)


@dataclass(frozen=True)
class ResidualNorm:
    """`add_to += norm(x)`."""

    norm: NormLayer

    def __call__(self, x: Array, *, add_to: Array) -> None:
        self.norm.run(x, add_to)


@dataclass(frozen=True)
class PendingRope:
    """Stands for the queries where attention's kernel rotates them, and writes the cache, by itself."""

    spec: RopeSpec
    qkv: Array
    weights: RopeWeights


@dataclass(frozen=True)
class RopeAndCache:
    """Rotates queries and keys by their positions, caches the keys and values, and returns the queries."""

    rope: Rope
    weights: RopeWeights
    cache: LayerCache
    fused_into: AttentionPair | None = None
    """The attention that takes over this work in steps with no prefill, which saves a launch."""

    def __call__(self, context: ForwardContext, qkv: Array) -> Array | PendingRope:
        spec, batch, planes = self.rope.spec, context.batch, self.cache.planes
        if self.fused_into and self.fused_into.only_decodes:
            return PendingRope(spec, qkv, self.weights)
        q = context.buffer("queries", spec.num_heads, spec.head_dim)
        batch.layer = self.cache
        self.rope.run(batch, qkv, self.weights, q, planes["k"], planes["v"])
        return q


@dataclass(frozen=True)
class PagedAttention:
    """`softmax(q @ k.T * scale) @ v` over each sequence's cached tokens. A token's heads are one row."""

    attention: AttentionPair
    cache: LayerCache

    def __call__(self, context: ForwardContext, q: Array | PendingRope) -> Array:
        spec, batch, planes = self.attention.spec, context.batch, self.cache.planes
        arrays = planes["k"], planes["v"], context.buffer("mixed", spec.num_heads, spec.head_dim)
        batch.layer = self.cache
        if isinstance(q, PendingRope):
            self.attention.decode.run_with_rope(batch, q.spec, q.qkv, q.weights, *arrays)
        else:
            self.attention.run(batch, q, *arrays)
        return context.buffer("mixed", spec.num_heads * spec.head_dim)


@dataclass(frozen=True)
class GatedConv:
    """`c * conv(b * x)` on rows of (b, c, x), with each sequence's last few `b * x` kept in the cache."""

    conv: Conv
    taps: Array
    bias: Array | None
    cache: LayerCache

    def __call__(self, context: ForwardContext, bcx: Array) -> Array:
        out = context.buffer("mixed", self.conv.spec.channels)
        context.batch.layer = self.cache
        self.conv.run(context.batch, bcx, self.taps, self.bias, self.cache.planes["rings"], out)
        return out
