"""Faults that other engines' attention shipped."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

from cupyengine.device import bfloat16, float16, int32
from cupyengine.lab.compare import compare
from cupyengine.ops.attention import AttentionSpec, attend
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.base import normal
from cupyengine.ops.small.rope import RopeSpec, RopeWeights
from cupyengine.ops.small.unpack import locate
from cupyengine.variant import Limits

SPEC = AttentionSpec(float16, 6, 2, 64)
KERNELS = ["naive", "split_kv", "flash"]


def make_batch(device, limits, query_lens, kv_lens, tables):
    batch, tables = Batch(device, limits), np.array(tables, int32)
    batch.set_lengths(np.array(query_lens, int32), np.array(kv_lens, int32))
    device.write(batch.block_tables, tables)
    for name, values in locate(batch.host_query_starts, batch.host_kv_lens, tables, 16).items():
        device.write(getattr(batch, name)[: len(values)], values)
    return batch


def run(device, attention, batch, q, k_blocks, v_blocks):
    out = device.to_device(np.full(q.shape, np.nan, q.dtype))
    attention.plan(batch)
    batch.upload.send()
    attention.run(batch, q, k_blocks, v_blocks, out)
    return device.to_host(out)


@pytest.mark.parametrize("name", [*KERNELS, "reference"])
def test_one_token_in_a_pool_of_nan_gives_its_value(registry, device, name):
    rng, limits = np.random.default_rng(0), Limits(16, 0, 16, 1, 1)
    k, v = np.full((2, 4, 2, 16, 64), np.nan, float16)
    k[2, :, 0], v[2, :, 0] = normal(rng, (2, 2, 64), float16)
    attention = registry.named("attention", name)(device, SPEC, limits)
    arrays = map(device.to_device, (normal(rng, (1, 6, 64), float16), k, v))
    out = run(device, attention, make_batch(device, limits, [1], [1], [[2]]), *arrays)
    np.testing.assert_array_equal(out[0], v[2, :, 0].repeat(3, axis=0))


@pytest.mark.parametrize("queries", [1, 13])
@pytest.mark.parametrize("name", KERNELS)
def test_a_block_past_2_to_the_31_elements_is_like_block_0(registry, device, name, queries):
    rng, limits, far = np.random.default_rng(0), Limits(16, 0, 16, 1, 13), 2**31 // (2 * 16 * 64) + 5
    k_blocks, v_blocks = (device.zeros((far + 1, 2, 16, 64), float16) for _ in range(2))  # barely touched
    rope = registry.named("rope", "kernel")(device, RopeSpec(float16, 6, 2, 64), limits)
    attention = registry.named("attention", name)(device, SPEC, limits)
    qkv, q = device.to_device(normal(rng, (13, 640), float16)), device.empty((13, 6, 64), float16)
    results = []
    for block in (far, 0):
        rope.run(
            make_batch(device, limits, [13], [13], [[block]]), qkv, RopeWeights(None), q, k_blocks, v_blocks
        )
        batch = make_batch(device, limits, [queries], [13], [[block]])
        results.append(run(device, attention, batch, q[:queries], k_blocks, v_blocks))
    assert np.abs(results[0]).mean() > 0.1
    np.testing.assert_array_equal(*results)
    np.testing.assert_array_equal(device.to_host(k_blocks[far]), device.to_host(k_blocks[0]))


@pytest.mark.parametrize("name", ["split_kv", "flash"])
def test_lengths_0_1_and_4096_split_eight_ways(registry, device, name):
    case = AttentionCase(SPEC, (0, 1, 4096))
    arrays, limits = case.arrays(np.random.default_rng(0)), case.paging.limits
    batch = make_batch(device, limits, [1, 1, 1], arrays["kv_lens"], arrays["block_tables"])
    attention = registry.named("attention", name)(device, SPEC, limits, chunk=512)
    operands = [arrays[key] for key in ("q", "k_blocks", "v_blocks")]
    out = run(device, attention, batch, *map(device.to_device, operands))
    assert device.to_host(attention.splits.arguments(batch)[0])[0] == 1 + 1 + 8
    assert not out[arrays["kv_lens"] == 0].any()
    compare("out", out, case.expected(arrays)["out"])


@pytest.mark.parametrize("queries", [1, 2], ids=["decode", "prefill"])
@pytest.mark.parametrize("shape", [(float16, 6, 2, 64), (bfloat16, 3, 1, 128)], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("stored", [float8_e4m3fn, np.int8], ids=["fp8", "int8"])
@pytest.mark.parametrize("name", KERNELS)
def test_every_8_bit_code_is_read_exactly(registry, device, name, stored, shape, queries):
    """Normal draws have neither the largest codes nor the subnormal ones. A first query sees one value."""
    if shape[0] == bfloat16 and not device.capabilities.bfloat16:
        pytest.skip("this card has no bfloat16")
    kv_format = registry.named("kv_format", "int8" if stored is np.int8 else "fp8")()
    spec, limits = AttentionSpec(*shape, kv_format=kv_format), Limits(16, 0, 16, 2, 4)
    codes = np.arange(256, dtype=np.uint8).view(stored).reshape(2, spec.num_kv_heads, spec.head_dim)
    codes[np.isnan(codes.astype(float))] = 0
    blocks = codes.view(spec.kv_dtype)[:, :, None].repeat(16, axis=2)
    batch = make_batch(device, limits, [queries] * 2, [queries] * 2, [[0], [1]])
    if stored is np.int8:
        scales = device.to_device(np.ones(blocks.shape[:3], np.float32))
        batch.layer.planes.update(k_scales=scales, v_scales=scales)
    q = np.zeros((2 * queries, spec.num_heads, spec.head_dim), spec.dtype)
    attention = registry.named("attention", name)(device, spec, limits)
    out = run(device, attention, batch, *map(device.to_device, (q, blocks, blocks)))
    np.testing.assert_array_equal(out[::queries, :: spec.group].astype(float), codes.astype(float))


@pytest.mark.parametrize("column", [6 * 64 + 5, 8 * 64 + 63], ids=["key", "value"])
@pytest.mark.parametrize("stored", ["fp8", "int8"])
@pytest.mark.parametrize("way", ["naive", "split_kv", "flash decode", "flash prefill", "flash fused"])
def test_an_8_bit_cache_does_not_hide_a_nan(registry, device, way, stored, column):
    """It is in KV head 0 of the step's first token, and must reach that head's queries and no others."""
    kv_format, tokens = registry.named("kv_format", stored)(), 2 if way == "flash prefill" else 1
    rng, limits = np.random.default_rng(0), Limits(16, 0, 16, 1, 2)
    rope = registry.named("rope", "kernel")(device, RopeSpec(float16, 6, 2, 64, kv_format=kv_format), limits)
    attention = registry.named("attention", way.split()[0])(
        device, replace(SPEC, kv_format=kv_format), limits
    )
    batch = make_batch(device, limits, [tokens], [10 + tokens], [[0]])
    planes = kv_format.encode(*normal(rng, (2, 1, 2, 16, 64), np.float32))
    batch.layer.planes.update({name: device.to_device(plane) for name, plane in planes.items()})
    k, v = map(batch.layer.planes.get, "kv")
    qkv = normal(rng, (tokens, 640), float16)
    qkv[0, column] = np.nan
    qkv, q = device.to_device(qkv), device.empty((tokens, 6, 64), float16)
    if way == "flash fused":
        assert attention.fuse_rope(rope.spec)
        attention.run = lambda batch, q, *rest: attention.run_with_rope(
            batch, rope.spec, qkv, RopeWeights(None), *rest
        )
    else:
        rope.run(batch, qkv, RopeWeights(None), q, k, v)
    out = run(device, attention, batch, q, k, v)
    assert np.isnan(out).any(axis=2).tolist() == [[True] * 3 + [False] * 3] * tokens


def test_the_reference_hides_the_gap_and_a_missing_block():
    """Equal scores make the output the mean of what is seen: sinks 0 and 1, and of the window 4, 5 and 8."""
    spec = AttentionSpec(bfloat16, 1, 1, 1, block_size=2, window=5, sinks=2)
    v, masses = (2.0 ** np.arange(10)).reshape(5, 1, 2, 1), np.zeros((1, 5))
    where = (np.array([0, 1]), np.array([9]), np.array([[0, 1, 2, -1, 4]]))
    out = attend(spec, np.zeros((1, 1, 1)), v, v, *where, masses)
    np.testing.assert_allclose(out.ravel(), [(1 + 2 + 16 + 32 + 256) / 5])
    np.testing.assert_allclose(masses, [[0.4, 0, 0.4, 0, 0.2]])


def test_the_reference_on_a_case_worked_by_hand():
    """Two keys with scores 0 and ln 3 weigh a quarter and three quarters. The first query sees one."""
    spec = AttentionSpec(bfloat16, 1, 1, 1, block_size=1)
    k, v = np.array([np.log(3), 0]).reshape(2, 1, 1, 1), np.array([8.0, 4.0]).reshape(2, 1, 1, 1)
    out = attend(spec, np.ones((2, 1, 1)), k, v, np.array([0, 2]), np.array([2]), np.array([[1, 0]]))
    np.testing.assert_allclose(out.ravel(), [4, 7])
