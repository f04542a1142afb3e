"""The table of kinds. A new kind of swappable part needs its contract, and a row here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cupyengine.cache.allocator import Allocator
from cupyengine.cache.drafter import Drafter
from cupyengine.cache.eviction import Eviction
from cupyengine.cache.retention import Retention
from cupyengine.cache.scheduling import Scheduling
from cupyengine.ops.attention import Attention, ReferenceAttention
from cupyengine.ops.cases import attention_features, cache, conv, conv1d, linear, rows, sampling
from cupyengine.ops.cases.base import Case
from cupyengine.ops.cases.kv_format import cases as kv_format_cases
from cupyengine.ops.conv import Conv, ReferenceConv
from cupyengine.ops.conv1d import Conv1d, ReferenceConv1d
from cupyengine.ops.kv_format import KvFormat
from cupyengine.ops.linear import Linear, ReferenceLinear
from cupyengine.ops.small.activation import Activation, ReferenceActivation
from cupyengine.ops.small.block_copy import BlockCopy, ReferenceBlockCopy
from cupyengine.ops.small.embedding import Embedding, ReferenceEmbedding
from cupyengine.ops.small.logprobs import Logprobs, ReferenceLogprobs
from cupyengine.ops.small.norm import Norm, ReferenceNorm
from cupyengine.ops.small.permute import Permute, ReferencePermute
from cupyengine.ops.small.rope import ReferenceRope, Rope
from cupyengine.ops.small.sampler import ReferenceSampler, Sampler
from cupyengine.ops.small.unpack import ReferenceUnpack, Unpack
from cupyengine.registry.hooks import hookimpl
from cupyengine.variant import Variant


@dataclass(frozen=True)
class Kind:
    """Everything that is particular to one kind of part."""

    contract: type[Variant]
    key: str | None
    """Where a config chooses its variant, as a dotted path. None if no model has such a part."""
    reference: type[Variant] | None = None
    """An operation's NumPy variant."""
    cases: Callable[[], list[Case]] | None = None
    """What an operation is checked on."""
    copied_from: str | None = None
    """The bundled plugin that `new` starts from, if `cli/templates/` has no template for the kind."""
    in_graphs: bool = True
    """Whether a decode step's graph includes it."""
    reads_batch: bool = False
    """If so, a mixed step has a graph only with a variant that has the feature `mixed_graphs`."""
    usual: str | None = None
    """The variant that a run's summary does not mention."""

    @property
    def name(self) -> str:
        return self.contract.kind

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.key.split(".")) if self.key else ()


_TABLE = (
    Kind(Attention, "attention", ReferenceAttention, attention_features.cases, reads_batch=True),
    Kind(Allocator, "allocator"),
    Kind(Eviction, "allocator.eviction"),
    Kind(Retention, "retention", usual="all"),
    Kind(Scheduling, "scheduling", usual="fcfs"),
    Kind(Drafter, "speculative_config"),
    Kind(KvFormat, "kv_cache_dtype", cases=kv_format_cases),
    Kind(Conv, "conv", ReferenceConv, conv.cases, reads_batch=True),
    Kind(Conv1d, None, ReferenceConv1d, conv1d.cases),
    Kind(Linear, "linear", ReferenceLinear, linear.cases, "library"),
    Kind(Activation, "ops.activation", ReferenceActivation, rows.activation_cases, "kernel"),
    Kind(BlockCopy, "ops.block_copy", ReferenceBlockCopy, cache.block_copy_cases, "kernel", in_graphs=False),
    Kind(Embedding, "ops.embedding", ReferenceEmbedding, rows.embedding_cases, "kernel"),
    Kind(Logprobs, "ops.logprobs", ReferenceLogprobs, sampling.logprobs_cases, "kernel", in_graphs=False),
    Kind(Norm, "ops.norm", ReferenceNorm, rows.norm_cases, "kernel"),
    Kind(Permute, "ops.permute", ReferencePermute, rows.permute_cases, "kernel"),
    Kind(Rope, "ops.rope", ReferenceRope, cache.rope_cases, "kernel", reads_batch=True),
    Kind(Sampler, "ops.sampler", ReferenceSampler, sampling.sampler_cases, "kernel"),
    Kind(Unpack, "ops.unpack", ReferenceUnpack, cache.unpack_cases, "kernel", reads_batch=True),
)

KINDS = {kind.name: kind for kind in _TABLE}
CASES = {kind.name: kind.cases for kind in _TABLE if kind.cases}
NESTED = {kind.name: kind.path[0] for kind in _TABLE if len(kind.path) > 1}
"""The kinds that a config chooses under another key, each with that key."""
SMALL_OPERATIONS = tuple(name for name, home in NESTED.items() if home == "ops")


@hookimpl
def cupyengine_variants() -> Iterable[type[Variant]]:
    return [kind.reference for kind in _TABLE if kind.reference]
