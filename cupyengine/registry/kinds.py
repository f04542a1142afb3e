"""The kinds of swappable part, with the reference variants that the package itself holds."""

from collections.abc import Iterable

from cupyengine.ops.attention import ReferenceAttention
from cupyengine.ops.conv import ReferenceConv
from cupyengine.ops.conv1d import ReferenceConv1d
from cupyengine.ops.linear import ReferenceLinear
from cupyengine.ops.small.activation import ReferenceActivation
from cupyengine.ops.small.block_copy import ReferenceBlockCopy
from cupyengine.ops.small.embedding import ReferenceEmbedding
from cupyengine.ops.small.logprobs import ReferenceLogprobs
from cupyengine.ops.small.norm import ReferenceNorm
from cupyengine.ops.small.rope import ReferenceRope
from cupyengine.ops.small.sampler import ReferenceSampler
from cupyengine.ops.small.unpack import ReferenceUnpack
from cupyengine.registry.hooks import hookimpl
from cupyengine.variant import Variant

SMALL_OPERATIONS = ("activation", "block_copy", "embedding", "logprobs", "norm", "rope", "sampler", "unpack")
"""The kinds that a config chooses under `ops`."""

KINDS = ("attention", "allocator", "eviction", "conv", "conv1d", "linear", *SMALL_OPERATIONS)


@hookimpl
def cupyengine_variants() -> Iterable[type[Variant]]:
    return [
        ReferenceActivation,
        ReferenceAttention,
        ReferenceBlockCopy,
        ReferenceConv,
        ReferenceConv1d,
        ReferenceEmbedding,
        ReferenceLinear,
        ReferenceLogprobs,
        ReferenceNorm,
        ReferenceRope,
        ReferenceSampler,
        ReferenceUnpack,
    ]
