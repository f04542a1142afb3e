"""The least bytes that one call of an operation must move: the cost of the check case of its sizes."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cupyengine.device import Array
from cupyengine.ops.attention import Attention, AttentionSpec
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.base import Case
from cupyengine.ops.cases.cache import BlockCopyCase, RopeCase, UnpackCase
from cupyengine.ops.cases.conv import ConvCase
from cupyengine.ops.cases.linear import LinearCase
from cupyengine.ops.cases.rows import ActivationCase, EmbeddingCase, NormCase, PermuteCase
from cupyengine.ops.cases.sampling import LogprobsCase, SamplerCase
from cupyengine.ops.kv_format import token_bytes
from cupyengine.ops.small.rope import RopeSpec, RopeWeights


def _lengths(batch: Batch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(batch.host_kv_lens.tolist()), tuple(batch.host_query_lens.tolist())


@functools.cache
def _masked(spec: AttentionSpec) -> AttentionSpec:
    """A case would invent missing blocks of its own. The real ones lie outside the mask."""
    return replace(spec, missing_blocks=False)


# By kind: the case, from the operation and the arguments of its `run`.
_CASES: dict[str, Callable[..., Case]] = {
    "attention": lambda op, batch, *_: AttentionCase(_masked(op.spec), *_lengths(batch)),
    "rope": lambda op, batch, qkv, weights, *_: RopeCase(
        op.spec, *_lengths(batch), weights.rotations is None
    ),
    "conv": lambda op, batch, x, taps, bias, *_: ConvCase(op.spec, *_lengths(batch), bias is not None),
    "unpack": lambda op, batch, *_: UnpackCase(None, *_lengths(batch), op.limits.block_size),
    "linear": lambda op, x, out, residual=None: LinearCase(op.spec, len(x), residual is not None),
    "norm": lambda op, x, weight, bias, out, residual=None: NormCase(op.spec, len(x), residual is not None),
    "activation": lambda op, x, out: ActivationCase(op.spec, len(x)),
    "embedding": lambda op, ids, table, out, add=False: EmbeddingCase(op.spec, len(out), add),
    "permute": lambda op, x, order, out: PermuteCase(op.spec, len(x)),
    "sampler": lambda op, logits, *_: SamplerCase(op.spec, len(logits)),
    "logprobs": lambda op, logits, tokens, ids, values: LogprobsCase(op.spec, len(logits), ids.shape[1] - 1),
    "block_copy": lambda op, blocks, pairs: BlockCopyCase(op.spec, len(blocks), len(pairs)),
}


def least_bytes(operation: Any, *arguments: Any, by_budget: bool, **keywords: Any) -> int | None:
    """
    For the lengths that the batch has now. None where the lengths do not say which keys attention reads:
    in an approximate variant, or where a retention policy drops blocks `by_budget` and not by a mask.
    """
    unknown = operation.kind == "attention" and (by_budget or operation.approximate)
    case_of = None if unknown else _CASES.get(operation.kind)
    return _bytes(case_of(operation, *arguments, **keywords)) if case_of else None


def least_bytes_with_rope(
    attention: Attention,
    batch: Batch,
    rope: RopeSpec,
    qkv: Array,
    weights: RopeWeights,
    *_: Array,
    by_budget: bool,
) -> int | None:
    """Both operations' bytes, less those that pass between them: the queries, and the new keys read back."""
    if (alone := least_bytes(attention, batch, by_budget=by_budget)) is None:
        return None
    kv_lens, query_lens = _lengths(batch)
    queries = rope.num_heads * rope.head_dim * rope.dtype.itemsize
    between = 2 * queries + token_bytes(rope.kv_format, rope.dtype, rope.num_kv_heads, rope.head_dim)
    return (
        alone
        + _bytes(RopeCase(rope, kv_lens, query_lens, weights.rotations is None))
        - sum(query_lens) * between
    )


@functools.lru_cache(maxsize=64)  # every layer of a step asks the same
def _bytes(case: Case) -> int:
    return case.cost().bytes
