"""Cases for attention's opt-in features and rarer head sizes. Specs combine them, to save compilations."""

from dataclasses import replace

from cupyengine.device import FLOATS, bfloat16, float16, float32
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.cases import attention
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.base import Case
from cupyengine.ops.kv_format import KvFormat


def cases() -> list[Case]:
    """All of attention's but the formats'. A variant that declares few features still gets cases of those."""
    retention = AttentionSpec(float32, 15, 5, 64, window=40, sinks=4, missing_blocks=True)
    scored = AttentionSpec(float16, 6, 2, 96, window=150, sinks=20, missing_blocks=True, block_scores=True)
    sinks = AttentionSpec(bfloat16, 6, 2, 80, block_size=32, window=40, sinks=4)
    specs = [
        retention,
        sinks,
        AttentionSpec(float16, 4, 2, 256, missing_blocks=True),
        AttentionSpec(bfloat16, 6, 2, 64, missing_blocks=True, block_scores=True),
        scored,
        replace(scored, dtype=float32, head_dim=22, block_size=5, window=7, sinks=3),
    ]
    found = attention.cases() + [case for spec in specs for case in _decode_and_prefill(spec)]
    for dtype in FLOATS:  # the scale is an argument, so these need no compilation of their own
        scaled = AttentionSpec(dtype, 15, 5, 64, softmax_scale=0.08)
        found += [AttentionCase(scaled, (1, 40)), AttentionCase(scaled, (3, 40), (3, 9))]
        # A graph of prompts alone must serve a step with more of their tiles, and a sequence that decodes.
        found.append(
            AttentionCase(AttentionSpec(dtype, 15, 5, 64), (70, 50, 9, 0), (2, 2, 2, 0), 50, (1, 45, 9, 0))
        )
    for dtype in (bfloat16, float32):  # at 3 heads a query, 16 rows hold one query too few
        drafts = AttentionSpec(dtype, 15, 5, 64, decode_queries=6)
        found += [
            AttentionCase(drafts, (6, 18, 65, 196, 420), (6, 3, 2, 6, 1)),
            AttentionCase(drafts, (40, 17, 30), (7, 5, 1)),
            AttentionCase(drafts, (40, 17, 0), (2, 1, 0), 10, (6, 6, 0)),
        ]
    many = replace(sinks, num_heads=14, missing_blocks=True, decode_queries=11)  # 77 rows to a KV head
    found += [
        AttentionCase(replace(sinks, decode_queries=4), (4, 45, 47, 73, 74, 300), (4, 4, 2, 3, 4, 1)),
        AttentionCase(many, (11, 47, 74, 130, 300), (11, 3, 5, 9, 10)),
    ]
    return found


def format_cases(kv_format: KvFormat) -> list[Case]:
    """For a variant that reads this format. Only the last spec needs another feature."""
    specs = [
        AttentionSpec(float16, 6, 2, 64),
        AttentionSpec(bfloat16, 3, 1, 128),
        AttentionSpec(float16, 9, 1, 80, 32, window=150, sinks=4, missing_blocks=True, block_scores=True),
    ]
    return [case for spec in specs for case in _decode_and_prefill(replace(spec, kv_format=kv_format))]


def _decode_and_prefill(spec: AttentionSpec) -> list[Case]:
    """Around the lengths at which a window first leaves the sinks, and then a whole slab after them."""
    edge = spec.window + spec.sinks or 64
    return [
        AttentionCase(spec, (0, 1, 3, 17, edge, edge + 1, edge + 27, edge + 28, 900)),
        AttentionCase(spec, (3, 500, 450, edge + 40), (3, 1, 10, 33)),
        AttentionCase(spec, (edge + 330,), (270,)),  # enough rows for the largest tiles
    ]
