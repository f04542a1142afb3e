"""What the cases cannot show: the contract by hand, every alignment, and exact results on long signals."""

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, float32
from cupyengine.errors import InputError
from cupyengine.lab.compare import TOLERANCES
from cupyengine.lab.trial import check_case
from cupyengine.ops.cases.conv1d import Conv1dCase
from cupyengine.ops.conv1d import Conv1dSpec
from cupyengine.registry.choice import Choice, choose
from cupyengine.variant import Limits

LADDER = ["naive", "tiled", "window", "toeplitz", "stream"]


def convolve(registry, device, name, x, taps, padding, skips=(0, 0)):
    """The input and the output start `skips` elements into arrays that are otherwise NaN."""
    x, spec = np.array(x, float16), Conv1dSpec(float16, len(taps), padding)
    shape = (len(x), spec.out_length(x.shape[1]))
    wholes = [device.to_device(np.full(size + 24, np.nan, float16)) for size in (x.size, np.prod(shape))]
    signals = wholes[0][skips[0] :][: x.size].reshape(x.shape)
    out = wholes[1][skips[1] :][: np.prod(shape)].reshape(shape)
    device.write(signals, x)
    registry.named("conv1d", name)(device, spec, Limits()).run(
        signals, device.to_device(np.array(taps, float16)), out
    )
    around = np.delete(device.to_host(wholes[1]), slice(skips[1], skips[1] + out.size))
    assert np.isnan(around).all()
    return device.to_host(out)


@pytest.mark.parametrize("name", ["reference", *LADDER])
@pytest.mark.parametrize(
    ("padding", "expected"),
    [("valid", [49, 64]), ("same", [34, 49, 64, 31, 14]), ("causal", [8, 20, 34, 49, 64])],
)
def test_the_filter_is_not_flipped(registry, device, name, padding, expected):
    assert convolve(registry, device, name, [[1, 2, 3, 4, 5]], [1, 2, 4, 8], padding).tolist() == [expected]


@pytest.mark.parametrize("name", LADDER)
def test_every_alignment_of_input_and_output(registry, device, name):
    x, taps = np.random.default_rng(0).integers(-9, 10, (2, 29)), [3, -1, 2, 5]
    expected = [np.convolve(row, taps[::-1])[:29] for row in x]
    for skips in np.ndindex(8, 8):
        np.testing.assert_array_equal(convolve(registry, device, name, x, taps, "causal", skips), expected)


@pytest.mark.parametrize(
    ("name", "taps"),
    [
        ("stream", 4),
        ("naive", 17),
        *((name, taps) for name in LADDER[1:4] for taps in (16, 17, 513, 1009, 1010, 2047)),
    ],
)
def test_small_integers_are_exact_across_tiles(registry, device, name, taps):
    """A tolerance on a long row's norm could miss one wrong element in 16 bits."""
    rng = np.random.default_rng(taps)
    x, weights = rng.choice([-1, 1], (2, 4101 + taps)), rng.choice([-1, 1], taps)
    expected = [np.convolve(row, weights[::-1], "valid") for row in x]
    np.testing.assert_array_equal(convolve(registry, device, name, x, weights, "valid"), expected)


@pytest.mark.slow
@pytest.mark.parametrize("taps", range(1, 17))
@pytest.mark.parametrize("dtype", [float32, bfloat16], ids=str)
def test_stream_at_every_filter_length(registry, device, dtype, taps):
    case = Conv1dCase(Conv1dSpec(dtype, taps), 9, 1031)
    assert check_case(registry, Choice(registry.named("conv1d", "stream")), device, case) <= TOLERANCES[dtype]


@pytest.mark.parametrize("name", LADDER)
def test_an_infinity_spoils_only_the_outputs_that_it_reaches(registry, device, name):
    x = np.ones((2, 200))
    x[0, 100] = np.inf
    out = convolve(registry, device, name, x, [1, 1, 1, 1], "causal")
    spoiled = set(np.flatnonzero(~np.isfinite(out)).tolist())
    margin = 30 if name == "toeplitz" else 0
    assert set(range(100, 104)) <= spoiled <= set(range(100 - margin, 104 + margin))


@pytest.mark.parametrize(
    ("dtype", "taps", "name"),
    [(float32, 16, "stream"), (float32, 17, "window"), (bfloat16, 16, "stream"), (bfloat16, 17, "toeplitz")],
)
def test_auto(registry, cpu, dtype, taps, name):
    assert choose(registry, "conv1d", "auto", cpu, Conv1dSpec(dtype, taps)).variant.name == name


@pytest.mark.parametrize("name", ["reference", *LADDER])
def test_arrays_that_do_not_fit_are_refused(registry, cpu, name):
    conv = registry.named("conv1d", name)(cpu, Conv1dSpec(float16, 4, "valid"), Limits())
    for shapes, message in [
        (((1, 3), 4, (1, 1)), "need a signal of 4 or more, not 3"),
        (((1, 9), 4, (1, 9)), r"to an output \(1, 9\)"),
        (((1, 9), 3, (1, 6)), r"a filter \(3,\)"),
        ((9, 4, 6), r"signals \(9,\)"),
    ]:
        with pytest.raises(InputError, match=message):
            conv.run(*(cpu.zeros(shape, float16) for shape in shapes))


def test_bad_specs_are_refused():
    with pytest.raises(InputError, match="1 tap or more, not 0"):
        Conv1dSpec(float32, 0)
    with pytest.raises(InputError, match="cut it into rows"):
        Conv1dSpec(float32, 3).out_length(2**31 - 1)
    with pytest.raises(InputError, match="padding 'full'"):
        Conv1dSpec(float32, 3, "full")
