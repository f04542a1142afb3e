"""What each kind of operation is checked on."""

from collections.abc import Callable

from cupyengine.ops.cases import attention, cache, conv, conv1d, linear, rows, sampling
from cupyengine.ops.cases.base import Case

CASES: dict[str, Callable[[], list[Case]]] = {
    "attention": attention.cases,
    "conv": conv.cases,
    "conv1d": conv1d.cases,
    "linear": linear.cases,
    "activation": rows.activation_cases,
    "block_copy": cache.block_copy_cases,
    "embedding": rows.embedding_cases,
    "logprobs": sampling.logprobs_cases,
    "norm": rows.norm_cases,
    "rope": cache.rope_cases,
    "sampler": sampling.sampler_cases,
    "unpack": cache.unpack_cases,
}
