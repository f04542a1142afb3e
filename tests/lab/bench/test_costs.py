"""The bytes and FLOPs behind GB/s and TFLOP/s, against cases worked by hand."""

import pytest

from cupyengine.lab.bench.kinds.operation_axes import OPERATION_AXES
from cupyengine.lab.bench.results.record import BenchResult, Record, with_speedups

HEADS = {"heads": 4, "kv_heads": 2, "head_size": 8, "dtype": "float16"}
CONV = {"channels": 10, "width": 3, "block_size": 4, "dtype": "float32"}

BY_HAND = [
    # K and V: 2 x 300 keys x 2 heads x 8 = 9,600. Q and out: 2 x 3 x 4 x 8 = 192. Two bytes each.
    # Each of 300 x 4 scores takes 8 multiply-adds, and so does its value.
    ("attention", HEADS | {"batch": 3, "length": 100}, 19_584, 38_400),
    # Lengths 12, 6 and 4: 22 keys. 2 x 22 x 16 + 192 = 896.
    ("attention", HEADS | {"batch": 3, "length": 12, "skewed": True}, 1_792, 2_816),
    # A prompt of 4 sees 1 + 2 + 3 + 4 = 10 pairs. K and V: 128. Q and out: 256.
    ("attention", HEADS | {"phase": "prefill", "batch": 1, "length": 4}, 768, 1_280),
    # In a window of 2 it sees 1 + 2 + 2 + 2 = 7.
    ("attention", HEADS | {"phase": "prefill", "batch": 1, "length": 4, "window": 2}, 768, 896),
    # One query reads only the 10 keys of its window: 320, and 64 for Q and out.
    ("attention", HEADS | {"batch": 1, "length": 100, "window": 10}, 768, 1_280),
    # Rows of 10: 3 of taps, 2 of history, 1 in, 1 out and 1 to the ring.
    ("conv", CONV | {"batch": 1, "length": 9}, 320, 60),
    # 5 tokens: 3 of taps, 15 in, 5 out, and 2 + 1 to the rings of two blocks. 3 taps and 2 gates: 8 each.
    ("conv", CONV | {"phase": "prefill", "batch": 1, "length": 5, "gated": True}, 1_040, 400),
    # 200 in, 5 taps, and 2 x 96 out.
    ("conv1d", {"dtype": "float32", "batch": 2, "length": 100, "taps": 5, "padding": "valid"}, 1_588, 1_920),
    ("conv1d", {"dtype": "bfloat16", "batch": 2, "length": 100, "taps": 5}, 810, 2_000),
    # Weight 48, x 24, out 18.
    ("linear", {"dtype": "float16", "batch": 3, "n": 6, "k": 8}, 180, 288),
    # A row has 128 bytes of codes and 8 groups, each with a scale and a zero. x 256 and out 6, in float16.
    ("linear", {"dtype": "float16", "n": 6, "k": 256, "weights": "int4", "group": 32}, 1_436, 3_072),
    # Weight 48, bias 6, norm 8, x 24, and 9 each of residual and out.
    (
        "linear",
        {"dtype": "float16", "batch": 3, "n": 6, "k": 8}
        | dict.fromkeys(("bias", "norm", "swiglu", "residual"), True),
        208,
        288,
    ),
    ("sampler", {"dtype": "bfloat16", "batch": 3, "vocab": 1000}, 6_000, 0),
    ("activation", {"dtype": "float32", "batch": 2, "size": 10}, 240, 0),
]


@pytest.mark.parametrize(("kind", "axes", "nbytes", "flops"), BY_HAND)
def test_costs(kind, axes, nbytes, flops):
    cost = OPERATION_AXES[kind](**axes).case().cost()
    assert (cost.bytes, cost.flops) == (nbytes, flops)


def result(median_s, **fields):
    """On a card that copies 2,000 GB/s and multiplies at 500 TFLOP/s."""
    names = dict.fromkeys(("suite", "kind", "case", "variant", "baseline", "device", "timing"), "x")
    card = {"axes": {}, "emulated": False, "bandwidth": 2e12, "flop_rate": 5e14}
    return BenchResult(Record(**names | card | fields), median_s)


def test_the_share_is_of_the_ceiling_that_binds():
    reading = result(250e-6, bytes=400_000_000, flops=10**9)  # 200 us to read, and 2 us to multiply
    assert reading.bound == "memory"
    assert reading.figures() == pytest.approx(
        {"median_s": 250e-6, "gb_per_s": 1600, "tflop_per_s": 4, "roofline_share": 0.8}
    )
    multiplying = result(400e-6, bytes=10_000_000, flops=10**11)  # 5 us, and 200 us
    assert (multiplying.bound, multiplying.figures()["roofline_share"]) == ("compute", pytest.approx(0.5))


def test_a_small_call_gets_a_time_and_no_share():
    small = result(60e-6, bytes=99_000_000, flops=0)
    assert small.bound == "latency"
    assert "roofline_share" not in small.figures()


def test_a_speedup_is_over_the_baseline_of_the_same_case_and_device():
    results = [result(6.0), result(2.0, variant="y"), result(1.0, variant="y", device="other")]
    assert [each.speedup for each in with_speedups(results)] == [1, 3, None]
