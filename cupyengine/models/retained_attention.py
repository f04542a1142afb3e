"""What a retention policy asks of each attention layer."""

from dataclasses import replace

from cupyengine.cache.retention import Retention
from cupyengine.errors import InputError
from cupyengine.ops.attention import AttentionSpec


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
