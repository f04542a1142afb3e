"""The axes of each kind of operation, and the case that they make."""

from abc import abstractmethod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from cupyengine.config.options import BatchSize, BlockSize, DTypeName
from cupyengine.config.schema import Count, Integer, Number, word
from cupyengine.errors import OptionError
from cupyengine.lab.bench.suites.axes import Axes, Size, SizeOrZero
from cupyengine.models.quantization.scheme import AT_LOAD
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.base import Case
from cupyengine.ops.cases.cache import BlockCopyCase, RopeCase, UnpackCase
from cupyengine.ops.cases.conv import ConvCase
from cupyengine.ops.cases.conv1d import Conv1dCase
from cupyengine.ops.cases.linear import LinearCase
from cupyengine.ops.cases.rows import ActivationCase, EmbeddingCase, NormCase, PermuteCase
from cupyengine.ops.cases.sampling import LogprobsCase, SamplerCase
from cupyengine.ops.conv import ConvSpec
from cupyengine.ops.conv1d import PADDINGS, Conv1dSpec
from cupyengine.ops.linear import LinearSpec
from cupyengine.ops.packed import FORMATS, GROUPS, Packing
from cupyengine.ops.small.activation import ActivationSpec
from cupyengine.ops.small.block_copy import BlockCopySpec
from cupyengine.ops.small.embedding import EmbeddingSpec
from cupyengine.ops.small.norm import NormSpec
from cupyengine.ops.small.permute import PermuteSpec
from cupyengine.ops.small.rope import RopeSpec
from cupyengine.ops.small.sampler import SamplerSpec

_EPS = 1e-5


class OperationAxes(Axes):
    @abstractmethod
    def case(self) -> Case:
        """Once `dtype` is decided."""


class _Typed(OperationAxes):
    dtype: DTypeName = "auto"


class _Paged(OperationAxes):
    phase: Annotated[str, word("phase", "decode", "prefill")] = "decode"
    batch: BatchSize = 2
    length: Size = 128
    skewed: bool = False
    """Sequence `i` has `length / (i + 1)` tokens."""
    block_size: BlockSize = 16

    @property
    def kv_lens(self) -> tuple[int, ...]:
        return tuple(max(self.length // (1 + seq * self.skewed), 1) for seq in range(self.batch))

    @property
    def query_lens(self) -> tuple[int, ...]:
        return self.kv_lens if self.phase == "prefill" else (1,) * self.batch

    @property
    def lengths(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """As cases take them, with no query lengths for decode."""
        return self.kv_lens, self.query_lens if self.phase == "prefill" else ()


class _Heads(_Paged):
    heads: Annotated[Count, Field(le=1024)] = 32
    kv_heads: Annotated[Count, Field(le=1024)] = 8
    head_size: Annotated[Count, Field(le=1024)] = 64
    dtype: DTypeName = "auto"

    named = ("phase", "batch", "length", "heads", "kv_heads", "head_size", "dtype")

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        if self.heads % self.kv_heads:
            raise OptionError(("heads",), f"{self.heads} is not a multiple of kv_heads, {self.kv_heads}")
        return self


class AttentionAxes(_Heads):
    window: SizeOrZero = 0
    kv_cache_dtype: str = "auto"
    """The suite's plugins may bring it, so `Operations` puts it in the case."""
    queries: Annotated[Count, Field(le=16)] = 1
    """Of a decoding sequence: its last token, and its drafts."""

    @model_validator(mode="after")
    def _drafts_in_decode(self) -> Self:
        if self.queries > 1 and self.phase == "prefill":
            raise OptionError(("queries",), "it is for `phase: decode`; in prefill every token is a query")
        return self

    def case(self) -> Case:
        sizes = (self.heads, self.kv_heads, self.head_size, self.block_size, self.window)
        spec = AttentionSpec(np.dtype(self.dtype), *sizes, decode_queries=self.queries)
        if self.queries > 1:
            return AttentionCase(spec, self.kv_lens, tuple(min(self.queries, keys) for keys in self.kv_lens))
        return AttentionCase(spec, *self.lengths)


class RopeAxes(_Heads):
    def case(self) -> Case:
        spec = RopeSpec(np.dtype(self.dtype), self.heads, self.kv_heads, self.head_size, self.block_size)
        return RopeCase(spec, self.kv_lens, self.query_lens)


class UnpackAxes(_Paged):
    named = ("phase", "batch", "length")

    def case(self) -> Case:
        return UnpackCase(None, self.kv_lens, self.query_lens, self.block_size)


class ConvAxes(_Paged):
    channels: Size = 2048
    width: Annotated[Integer, Field(ge=2, le=64)] = 3
    gated: bool = False
    silu: bool = False
    bias: bool = False
    dtype: DTypeName = "auto"

    named = ("phase", "batch", "length", "channels", "width", "dtype")

    def case(self) -> Case:
        sizes = (self.channels, self.width, self.block_size)
        return ConvCase(
            ConvSpec(np.dtype(self.dtype), *sizes, self.silu, self.gated), *self.lengths, self.bias
        )


class Conv1dAxes(_Typed):
    batch: BatchSize = 2
    length: Annotated[Count, Field(le=2**30)] = 16384
    taps: Size = 5
    padding: Annotated[Literal["valid", "same", "causal"], word("padding", *PADDINGS)] = "same"

    named = ("dtype", "batch", "length", "taps")

    @model_validator(mode="after")
    def _has_output(self) -> Self:
        if self.padding == "valid" and self.length < self.taps:
            raise OptionError(("length",), f"valid padding needs as many samples as taps, {self.taps}")
        return self

    def case(self) -> Case:
        return Conv1dCase(Conv1dSpec(np.dtype(self.dtype), self.taps, self.padding), self.batch, self.length)


class LinearAxes(_Typed):
    batch: BatchSize = 1
    n: Size = 576
    k: Size = 576
    bias: bool = False
    norm: bool = False
    swiglu: bool = False
    """`n` counts the gate rows and the up rows."""
    residual: bool = False
    weights: Annotated[str, word("weights", "dense", *FORMATS)] = "dense"
    group: Annotated[str, word("group", "auto", *map(str, GROUPS))] = "auto"
    """Of packed weights. `auto` is as `quantization` makes it."""

    named = ("dtype", "batch", "n", "k")

    @model_validator(mode="after")
    def _group_is_of_packed_weights(self) -> Self:
        if self.group != "auto" and self.weights == "dense":
            raise OptionError(("group",), "dense weights have no groups; give `weights` too")
        return self

    @model_validator(mode="after")
    def _two_halves(self) -> Self:
        if self.swiglu and self.n % 2:
            raise OptionError(("n",), f"swiglu needs an even number, not {self.n}")
        return self

    def case(self) -> Case:
        dtype = np.dtype(self.dtype)
        norm = NormSpec(dtype, self.k, _EPS) if self.norm else None
        activation = ActivationSpec(dtype, self.n // 2) if self.swiglu else None
        packing = None
        if usual := AT_LOAD.get(self.weights):
            packing = Packing(
                self.weights, usual.group if self.group == "auto" else int(self.group), not usual.symmetric
            )
        spec = LinearSpec(dtype, self.n, self.k, self.bias, norm, activation, packing)
        return LinearCase(spec, self.batch, self.residual)


class _Logits(_Typed):
    batch: BatchSize = 4
    vocab: Annotated[Integer, Field(ge=16, le=2**22)] = 49152

    named = ("dtype", "batch", "vocab")

    @property
    def spec(self) -> SamplerSpec:
        return SamplerSpec(np.dtype(self.dtype), self.vocab)


class SamplerAxes(_Logits):
    temperature: Annotated[Number, Field(ge=0, le=1e6)] = 1.0
    top_k: SizeOrZero = 0
    top_p: Annotated[Number, Field(gt=0, le=1)] = 1.0
    min_p: Annotated[Number, Field(ge=0, le=1)] = 0.0
    penalties: bool = False

    def case(self) -> Case:
        filters = (self.temperature, self.top_k, self.top_p, self.min_p, self.penalties)
        return SamplerCase(self.spec, self.batch, *filters)


class LogprobsAxes(_Logits):
    top_k: Annotated[Integer, Field(ge=0, le=16)] = 5

    def case(self) -> Case:
        return LogprobsCase(self.spec, self.batch, self.top_k)


class _Rows(_Typed):
    batch: BatchSize = 16
    size: Annotated[Integer, Field(ge=2, le=2**20)] = 2048

    named = ("dtype", "batch", "size")


class NormAxes(_Rows):
    residual: bool = False

    def case(self) -> Case:
        return NormCase(NormSpec(np.dtype(self.dtype), self.size, _EPS), self.batch, self.residual)


class ActivationAxes(_Rows):
    def case(self) -> Case:
        return ActivationCase(ActivationSpec(np.dtype(self.dtype), self.size), self.batch)


class EmbeddingAxes(_Rows):
    def case(self) -> Case:
        return EmbeddingCase(EmbeddingSpec(np.dtype(self.dtype), self.size), self.batch)


class PermuteAxes(_Rows):
    def case(self) -> Case:
        return PermuteCase(PermuteSpec(np.dtype(self.dtype), self.size), self.batch)


class BlockCopyAxes(_Rows):
    layers: BatchSize = 16

    def case(self) -> Case:
        return BlockCopyCase(BlockCopySpec(np.dtype(self.dtype), self.size), 2 * self.layers, self.batch)


OPERATION_AXES: dict[str, type[OperationAxes]] = {
    "attention": AttentionAxes,
    "conv": ConvAxes,
    "conv1d": Conv1dAxes,
    "linear": LinearAxes,
    "activation": ActivationAxes,
    "block_copy": BlockCopyAxes,
    "embedding": EmbeddingAxes,
    "logprobs": LogprobsAxes,
    "norm": NormAxes,
    "permute": PermuteAxes,
    "rope": RopeAxes,
    "sampler": SamplerAxes,
    "unpack": UnpackAxes,
}
