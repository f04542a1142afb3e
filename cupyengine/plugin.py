"""The whole plugin API. A plugin imports from here, and from nowhere else in the package."""

from cupyengine.cache.allocator import Allocator, Copies, Seq, Usage
from cupyengine.cache.drafter import Drafter
from cupyengine.cache.eviction import CachedBlock, Eviction
from cupyengine.cache.pool import DROPPED
from cupyengine.cache.prefixes import PrefixAllocator
from cupyengine.cache.retention import Retention
from cupyengine.cache.scheduling import Scheduling
from cupyengine.device import Array, Device, DType, HostArray, Kernel, bfloat16, float16, float32, int32
from cupyengine.ops.attention import Attention, AttentionSpec
from cupyengine.ops.base import across_rows, vector_width
from cupyengine.ops.batch import Batch
from cupyengine.ops.block_scorer import BlockScorer
from cupyengine.ops.conv import Conv, ConvSpec
from cupyengine.ops.conv1d import Conv1d, Conv1dSpec
from cupyengine.ops.kv_format import KvFormat
from cupyengine.ops.kv_splits import KvSplits
from cupyengine.ops.linear import Linear, LinearSpec
from cupyengine.ops.packed import PackedWeight, Packing
from cupyengine.ops.planes import Plane
from cupyengine.ops.small.activation import Activation, ActivationSpec
from cupyengine.ops.small.block_copy import BlockCopy, BlockCopySpec
from cupyengine.ops.small.embedding import Embedding, EmbeddingSpec
from cupyengine.ops.small.logprobs import Logprobs
from cupyengine.ops.small.norm import Norm, NormLayer, NormSpec
from cupyengine.ops.small.permute import Permute, PermuteSpec
from cupyengine.ops.small.rope import Rope, RopeSpec, RopeWeights
from cupyengine.ops.small.sampler import Sampler, SamplerSpec
from cupyengine.ops.small.unpack import SeatStore, Unpack
from cupyengine.registry.hooks import hookimpl
from cupyengine.variant import Limits, Variant, ceil_div

__all__ = [
    "DROPPED",
    "Activation",
    "ActivationSpec",
    "Allocator",
    "Array",
    "Attention",
    "AttentionSpec",
    "Batch",
    "BlockCopy",
    "BlockCopySpec",
    "BlockScorer",
    "CachedBlock",
    "Conv",
    "Conv1d",
    "Conv1dSpec",
    "ConvSpec",
    "Copies",
    "DType",
    "Device",
    "Drafter",
    "Embedding",
    "EmbeddingSpec",
    "Eviction",
    "HostArray",
    "Kernel",
    "KvFormat",
    "KvSplits",
    "Limits",
    "Linear",
    "LinearSpec",
    "Logprobs",
    "Norm",
    "NormLayer",
    "NormSpec",
    "PackedWeight",
    "Packing",
    "Permute",
    "PermuteSpec",
    "Plane",
    "PrefixAllocator",
    "Retention",
    "Rope",
    "RopeSpec",
    "RopeWeights",
    "Sampler",
    "SamplerSpec",
    "Scheduling",
    "SeatStore",
    "Seq",
    "Unpack",
    "Usage",
    "Variant",
    "across_rows",
    "bfloat16",
    "ceil_div",
    "float16",
    "float32",
    "hookimpl",
    "int32",
    "vector_width",
]
