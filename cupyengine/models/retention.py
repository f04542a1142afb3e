"""What a retention policy asks of each layer."""

from dataclasses import replace

from cupyengine.cache.retention import Retention
from cupyengine.errors import InputError
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.conv import ConvSpec


def under_policy(spec: AttentionSpec, policy: Retention) -> AttentionSpec:
    """The layer's spec with the policy's mask, and with the features that dropping blocks needs."""
    if not (policy.window or policy.budget):
        return spec
    spec = replace(spec, missing_blocks=True, block_scores=policy.by_score)
    if not policy.window or 0 < spec.window <= policy.window:
        return spec
    if policy.sinks and 0 < spec.window < policy.limits.max_model_len:
        raise InputError(
            f"retention {policy.name!r} keeps sinks, which this model's own sliding window of "
            f"{spec.window:,} tokens would hide; set max_model_len to that or less, or keep no sinks"
        )
    return replace(spec, window=policy.window, sinks=policy.sinks)


def require_state_is_kept(spec: ConvSpec, policy: Retention) -> None:
    """A convolution reads its last inputs from their blocks, and only the last full block always stays."""
    if (policy.window or policy.budget) and spec.block_size < spec.width - 1:
        raise InputError(
            f"retention {policy.name!r} needs a block_size of at least {spec.width - 1} for this model"
        )
