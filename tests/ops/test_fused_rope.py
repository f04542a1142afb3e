"""RoPE and the cache write inside `flash`'s decode kernel give the bits of the two launches."""

from dataclasses import replace

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16
from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.base import refusal
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.base import normal
from cupyengine.ops.cases.cache import RopeCase
from cupyengine.ops.cases.paging import start
from cupyengine.ops.small.rope import RopeSpec, RopeWeights
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits
from tests.commands import needs_sanitizer

FP8, INT8 = (Registry().named("kv_format", name)() for name in ("fp8", "int8"))
DRAFTS = AttentionSpec(bfloat16, 15, 5, 64, decode_queries=6)
SINKS = AttentionSpec(bfloat16, 6, 2, 80, block_size=32, window=40, sinks=4, decode_queries=4)
# With padding; and with drafts that cross a slab, a block, the cut at key 192 or 512, and the tile's rows.
SINGLE = (0, 1, 16, 17, 193, 300), ()
RAGGED = (6, 18, 195, 514, 33), (6, 6, 6, 4, 1)
STEPS = {
    "llama": (AttentionCase(AttentionSpec(bfloat16, 15, 5, 64), *SINGLE), {}),
    "no rotation": (AttentionCase(AttentionSpec(bfloat16, 15, 5, 64), (1, 40)), {"unrotated": True}),
    "drafts": (AttentionCase(DRAFTS, *RAGGED), {"head_norms": True}),
    "more rows than a team": (AttentionCase(replace(DRAFTS, num_heads=16, num_kv_heads=1), *RAGGED), {}),
    "padded": (AttentionCase(DRAFTS, (19, 195, 0), (6, 5, 0), spare_rows=5), {}),
    "sinks": (AttentionCase(SINKS, (4, 18, 46, 74, 300), (4, 4, 3, 4, 1)), {}),
    "fp8": (AttentionCase(AttentionSpec(bfloat16, 3, 1, 128, kv_format=FP8), *SINGLE), {"head_norms": True}),
    "int8": (AttentionCase(AttentionSpec(float16, 6, 2, 64, kv_format=INT8, decode_queries=6), *RAGGED), {}),
    "partial": (AttentionCase(AttentionSpec(float16, 18, 1, 80), *SINGLE), {"unrotated_dims": 60}),
}


def both_ways(registry, device, case, unrotated_dims=0, **weighted):
    """Yields the fused launch's arrays, and then those of rope and attention."""
    spec, paging, rng = case.spec, case.paging, np.random.default_rng(0)
    shape = (spec.dtype, spec.num_heads, spec.num_kv_heads, spec.head_dim, spec.block_size)
    rope_spec = RopeSpec(*shape, kv_format=spec.kv_format, unrotated_dims=unrotated_dims)
    if why := refusal(registry.named("attention", "flash"), device, spec):
        pytest.skip(why)
    flash = registry.named("attention", "flash")(device, spec, paging.limits)
    rope = registry.named("rope", "kernel")(device, rope_spec, paging.limits)
    if not flash.fuse_rope(rope_spec):
        assert not device.capabilities.emulated
        pytest.skip("this card has no room")
    arrays = case.arrays(rng) | RopeCase(rope_spec, case.kv_lens, (), **weighted).constants(rng)
    width = (spec.num_heads + 2 * spec.num_kv_heads) * spec.head_dim
    arrays["qkv"] = normal(rng, (paging.num_tokens, width), spec.dtype)

    for fused in (True, False):
        buffers = {name: device.to_device(array) for name, array in arrays.items()}
        batch, weights = (
            paging.batch(device, buffers),
            RopeWeights(*map(buffers.get, ("rotations", "head_norms"))),
        )
        start(batch, arrays)
        flash.plan(batch)
        batch.upload.send()
        qkv, q, k, v, out = (buffers[name] for name in ("qkv", "q", "k_blocks", "v_blocks", "out"))
        if fused:
            flash.run_with_rope(batch, rope_spec, qkv, weights, k, v, out)
        else:
            rope.run(batch, qkv, weights, q, k, v)
            flash.run(batch, q, k, v, out)
        results = {name: device.to_host(buffer) for name, buffer in buffers.items() if name != "q"}
        assert np.isfinite(results["out"][: sum(paging.query_lens)].astype(float)).all()
        yield {name: each.view(np.uint8) for name, each in results.items()}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in ("fp8", "int8", "partial"))) for name in STEPS],
)
def test_one_launch_leaves_the_bits_of_two(registry, device, name):
    case, options = STEPS[name]
    with device.active():
        np.testing.assert_equal(*both_ways(registry, device, case, **options))


@pytest.mark.slow
@needs_sanitizer
@pytest.mark.parametrize("name", ["llama", "drafts", "more rows than a team", "int8"])
def test_the_sanitizer_finds_nothing_in_it(registry, name):
    (case, options), device = STEPS[name], SanitizedDevice()
    with device.counting() as kernels:
        next(both_ways(registry, device, case, **options))
    (counts,) = kernels
    assert counts.conflicts == 0 or is_clang(find_compiler() or "c++")


@pytest.mark.parametrize(
    ("arch", "changes", "unrotated_dims", "fuses"),
    [
        (90, {"decode_queries": 16}, 0, True),
        (86, {"decode_queries": 5}, 64, True),
        (90, {"block_scores": True}, 0, False),
        (90, {}, 126, False),
        (75, {}, 0, False),
    ],
    ids=["drafts", "small card", "block scores", "odd pairs", "T4"],
)
def test_where_it_fuses(registry, arch, changes, unrotated_dims, fuses):
    spec = replace(AttentionSpec(float16, 32, 8, 128), **changes)
    flash = registry.named("attention", "flash")(DryRun(arch), spec, Limits(max_num_seqs=1))
    assert flash.fuse_rope(RopeSpec(float16, 32, 8, 128, unrotated_dims=unrotated_dims)) == fuses
