"""The causal convolution's state: the faults that other engines shipped, and their kin."""

from dataclasses import replace

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, float32, int32
from cupyengine.errors import InputError
from cupyengine.lab.compare import compare
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.base import normal
from cupyengine.ops.conv import ConvSpec
from cupyengine.ops.small.unpack import locate
from cupyengine.registry.choice import choose
from cupyengine.variant import Limits

WIDTH_4 = ConvSpec(float16, 64, 4, silu=True)
WIDTH_5 = ConvSpec(float32, 12, 5, block_size=3)
GATED = ConvSpec(bfloat16, 1032, 3, block_size=64, gated=True)
every_variant = pytest.mark.parametrize("name", ["reference", "naive", "fused"])


class Layer:
    """One layer's weights and rings, which start out full of someone else's numbers."""

    def __init__(self, registry, device, name, spec, blocks=70):
        self.device, self.spec, self.rng = device, spec, np.random.default_rng(0)
        limits = Limits(spec.block_size, 0, 70 * spec.block_size, 1, 1025)
        self.conv, self.batch = registry.named("conv", name)(device, spec, limits), Batch(device, limits)
        self.taps, self.bias = self.draw(spec.width, spec.channels), self.draw(spec.channels)
        self.rings = device.zeros((blocks, spec.width - 1, spec.channels), spec.dtype)
        device.write(self.rings[:70], self.draw(70, spec.width - 1, spec.channels))

    def draw(self, *shape):
        return normal(self.rng, shape, self.spec.dtype)

    def feed(self, x, table, ends, start=0):
        """The outputs of `x[start:]`, computed in chunks that stop at each of `ends`."""
        device, batch, outputs = self.device, self.batch, []
        tables, weights = np.array([table], int32), [device.to_device(self.taps), device.to_device(self.bias)]
        device.write(batch.block_tables[0, : len(table)], tables[0])
        for end in ends:
            batch.set_lengths(np.array([end - start], int32), np.array([end], int32))
            located = locate(batch.host_query_starts, batch.host_kv_lens, tables, self.spec.block_size)
            for name, values in located.items():
                device.write(getattr(batch, name)[: len(values)], values)
            batch.upload.send()
            out = device.empty((end - start, self.spec.channels), self.spec.dtype)
            self.conv.run(batch, device.to_device(x[start:end]), *weights, self.rings, out)
            outputs.append(device.to_host(out))
            start = end
        return np.vstack(outputs)

    def by_numpy(self, x):
        """With no rings and no blocks."""
        x, taps = x.astype(float), self.taps.astype(float)
        b, c, x = np.split(x, 3, axis=1) if self.spec.gated else (1, 1, x)
        columns = [
            np.convolve(column, tap[::-1])[: len(x)] for column, tap in zip((b * x).T, taps.T, strict=True)
        ]
        total = np.transpose(columns) + self.bias.astype(float)
        return c * (total / (1 + np.exp(-total)) if self.spec.silu else total)


@every_variant
def test_a_new_request_in_a_used_block_starts_from_zero_state(registry, device, name):
    layer = Layer(registry, device, name, WIDTH_4)
    layer.feed(layer.draw(9, 64), [3], [9])
    x = layer.draw(5, 64)
    compare("out", layer.feed(x, [3], [1, 2, 5]), layer.by_numpy(x))


@every_variant
@pytest.mark.parametrize("chunk", [1, 2])
def test_prefix_hits_never_write_the_shared_state(registry, device, name, chunk):
    layer = Layer(registry, device, name, WIDTH_4)
    prefix = layer.draw(32, 64)
    layer.feed(prefix, [5, 2], [32])
    shared = device.to_host(layer.rings)[[5, 2]]
    for own_block in (7, 8):
        x = np.vstack([prefix, layer.draw(6, 64)])
        after_hit = layer.feed(x, [5, 2, own_block], [32 + chunk, 38], start=32)
        np.testing.assert_array_equal(device.to_host(layer.rings)[[5, 2]], shared)
        np.testing.assert_array_equal(after_hit, layer.feed(x, [10, 11, 12], [38])[32:])
        compare("out", after_hit, layer.by_numpy(x)[32:])


@every_variant
@pytest.mark.parametrize(
    ("spec", "tokens"), [(WIDTH_4, 1025), (WIDTH_5, 200)], ids=["1025 tokens", "width 5"]
)
def test_awkward_sizes(registry, device, name, spec, tokens):
    layer = Layer(registry, device, name, spec)
    x = layer.draw(tokens, spec.channels)
    compare("out", layer.feed(x, range(69, 0, -1), [tokens]), layer.by_numpy(x))


@pytest.mark.parametrize("name", ["naive", "fused"])
@pytest.mark.parametrize("spec", [WIDTH_4, WIDTH_5, GATED], ids=["width 4", "width 5", "gated"])
def test_any_chunking_equals_one_pass_bit_for_bit(registry, device, name, spec):
    layer = Layer(registry, device, name, spec)
    x = layer.draw(80, spec.input_size)
    whole = layer.feed(x, range(30), [80])
    compare("out", whole, layer.by_numpy(x))
    for count in (0, 1, 2, 3, 5, 10, 25, 79):
        cuts = np.random.default_rng(count).permutation(range(1, 80))[:count].tolist()
        assert layer.feed(x, range(60, 30, -1), [*sorted(cuts), 80]).tobytes() == whole.tobytes(), cuts


@pytest.mark.parametrize("name", ["naive", "fused"])
def test_a_ring_past_2_to_the_31_elements(registry, device, name):
    far = 2**31 // (3 * 64) + 5
    layer = Layer(registry, device, name, WIDTH_4, blocks=far + 2)  # barely touched
    x = layer.draw(22, 64)
    compare("out", layer.feed(x, [far + 1, far], [2, 20, 21, 22]), layer.by_numpy(x))


def test_a_width_that_fused_cannot_take_is_refused_or_left_to_naive(registry, cpu):
    spec = replace(WIDTH_4, width=6)
    assert choose(registry, "conv", "auto", cpu, spec).variant.name == "naive"
    with pytest.raises(InputError, match="widths 2 to 5, not 6"):
        choose(registry, "conv", "fused", cpu, spec)
    with pytest.raises(InputError, match="width of 2 or more, not 1"):
        replace(WIDTH_4, width=1)
