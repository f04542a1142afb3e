"""Float instructions against exact fractions, rounded by a search among NumPy's and ml_dtypes' numbers."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.device.ptx.scalars import WIDTHS, Row, run_rows

TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
MODES = ("rn", "rz", "rm", "rp")
COUNT = 48


def width(kind):
    return 8 * np.dtype(TYPES[kind]).itemsize


def number(bits, kind):
    return float(np.array(bits % 2 ** width(kind), f"uint{width(kind)}").view(TYPES[kind]))


def bits(value, kind):
    return int(np.array(value, TYPES[kind]).view(f"uint{width(kind)}"))


def rounded(exact, kind, mode="rn", finite=False):
    """Positive numbers are in the order of their bits, so this bisects for the neighbours of `exact`."""
    largest = bits(ml_dtypes.finfo(TYPES[kind]).max, kind)

    def value(at):  # infinity stands where the next number would
        return Fraction(number(at, kind)) if at <= largest else 2 * value(at - 1) - value(at - 2)

    size, below, above = abs(exact), 0, largest + 1
    while above - below > 1:
        middle = (below + above) // 2
        below, above = (middle, above) if value(middle) <= size else (below, middle)
    if mode == "rn":
        chosen = min(below, above, key=lambda at: (abs(value(at) - size), at % 2))
    else:
        chosen = above if mode == ("rm" if exact < 0 else "rp") and value(below) != size else below
    return min(chosen, largest + (not finite)) | (exact < 0) << width(kind) - 1


def exact(value, kind):
    return Fraction(number(value, kind))


def arithmetic(name, function, count, kind, mode, arch=75):
    element, letter = kind.removesuffix("x2"), {"f64": "l", "f16": "h", "bf16": "h"}.get(kind, "r")

    def expected(*operands):
        shifts = range(0, WIDTHS[letter], width(element))
        halves = (function(*(exact(each >> by, element) for each in operands)) for by in shifts)
        return sum(rounded(half, element, mode) << by for half, by in zip(halves, shifts, strict=True))

    return Row(f"{name}.{mode}.{kind}", letter * (count + 1), expected, arch)


def fma(a, b, c):
    return a * b + c


def root(a):
    """To 1,200 places, and then just off them unless it is exact."""
    whole = math.isqrt(int(a * 4**1200))
    return Fraction(2 * whole + (whole**2 != a * 4**1200), 2**1201)


def narrow_pair(kind, finite=False):
    return lambda a, b: sum(
        rounded(exact(each, "f32"), kind, "rn", finite) << by for each, by in ((a, width(kind)), (b, 0))
    )


def whole(function, low, high):
    return lambda a: min(max(function(exact(a, "f32")), low), high)


BINARY = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
ROUNDED = [
    *(
        arithmetic(name, f, 2, kind, m)
        for name, f in BINARY.items()
        for kind in ("f32", "f64")
        for m in MODES
    ),
    *(arithmetic("fma", fma, 3, kind, mode) for kind in ("f32", "f64") for mode in MODES),
    *(arithmetic("sqrt", root, 1, kind, mode) for kind in ("f32", "f64") for mode in ("rn", "rp")),
    arithmetic("rcp", lambda a: 1 / a, 1, "f32", "rz"),
    *(arithmetic(name, BINARY[name], 2, kind, "rn") for name in ("sub", "mul") for kind in ("f16", "f16x2")),
    *(arithmetic("fma", fma, 3, kind, "rn", 80) for kind in ("f16", "f16x2", "bf16", "bf16x2")),
    *(Row(f"cvt.{m}.f16.f32", "hr", lambda a, m=m: rounded(exact(a, "f32"), "f16", m)) for m in MODES),
    *(Row(f"cvt.{m}.f32.f64", "rl", lambda a, m=m: rounded(exact(a, "f64"), "f32", m)) for m in MODES),
    *(Row(f"cvt.{m}.f32.u64", "rl", lambda a, m=m: rounded(a, "f32", m)) for m in MODES),
    Row("cvt.rp.f64.u64", "ll", lambda a: rounded(a, "f64", "rp")),
    Row("cvt.rn.f16.f64", "hl", lambda a: rounded(exact(a, "f64"), "f16")),
    Row("cvt.rz.bf16.f32", "hr", lambda a: rounded(exact(a, "f32"), "bf16", "rz"), 80),
    Row("cvt.rn.bf16x2.f32", "rrr", narrow_pair("bf16"), 80),
    Row("cvt.rn.f16x2.f32", "rrr", narrow_pair("f16"), 80),
    Row("cvt.rn.satfinite.e4m3x2.f32", "hrr", narrow_pair("e4m3", True), 89),
    Row("cvt.rn.satfinite.e5m2x2.f32", "hrr", narrow_pair("e5m2", True), 89),
    Row("cvt.f32.f16", "rh", lambda a: bits(number(a, "f16"), "f32")),
    Row("cvt.rni.s32.f32", "rr", whole(round, -(2**31), 2**31 - 1)),
    Row("cvt.rzi.u16.f32", "hr", whole(math.trunc, 0, 65535)),
    Row("cvt.rmi.s64.f32", "lr", whole(math.floor, -(2**63), 2**63 - 1)),
    Row("cvt.rpi.f32.f32", "rr", lambda a: bits(np.ceil(number(a, "f32")), "f32")),
]


def finite_inputs(row):
    """Never zero. Near 1, across half's range, and across the type's own, with its subnormals."""
    kind, rng = row.text.rpartition(".")[2], np.random.default_rng(0)
    if (element := kind.removesuffix("x2")) not in TYPES:
        return rng.integers(1, 2**64, (COUNT, 4), np.uint64) >> rng.integers(0, 50, (COUNT, 4), np.uint64)
    info = ml_dtypes.finfo(TYPES[element])
    spans = [(-2, 2), (max(info.minexp - 3, -27), min(info.maxexp, 18)), (info.minexp - 3, info.maxexp - 1)]
    exponents = np.concatenate([rng.integers(*span, (COUNT // 3, 4, 2)) for span in spans])
    values = np.ldexp(rng.uniform(1, 1.99, exponents.shape), exponents)
    values *= 1 if "sqrt" in row.text else rng.choice([-1, 1], values.shape)
    packed = values.astype(TYPES[element]).view(f"uint{width(element)}").astype(np.uint64)
    return packed[..., 0] | (packed[..., 1] << 16 if kind.endswith("x2") else 0)


def test_every_rounding_mode_is_exact(card, tmp_path):
    wrong = {}
    for row, results in run_rows(card, tmp_path, ROUNDED, finite_inputs):
        for operands, result in results:
            if result != (expected := row.expected(*operands) % 2 ** WIDTHS[row.registers[0]]):
                wrong[row.text] = f"{list(map(hex, operands))} gave {result:#x}, not {expected:#x}"
    assert wrong == {}


def f(value):
    return bits(value, "f32")


def h(low, high=0):
    return bits(low, "f16") | bits(high, "f16") << 16


NAN, INF, TINY = 0x7FFFFFFF, f(np.inf), f(2.0**-130)
IS = ".reg .pred p; {}; selp.u32 %0, 1, 0, p;".format
# The instruction, its registers, its operands, its result, and the first card that has it.
CORNERS = [
    ("add.f32", "rrr", [TINY, TINY], f(2.0**-129)),
    ("add.ftz.f32", "rrr", [TINY, f(2.0**-126)], f(2.0**-126)),
    ("mul.ftz.f32", "rrr", [f(-(2.0**-100)), f(2.0**-30)], f(-0.0)),
    ("add.rm.f32", "rrr", [f(1), f(-1)], f(-0.0)),
    ("add.rz.f32", "rrr", [INF, f(1)], INF),
    ("fma.rm.f32", "rrrr", [f(1), f(1), f(-(2.0**-100))], f(1) - 1),
    ("add.sat.f32", "rrr", [f(0.75), f(0.75)], f(1)),
    ("cvt.sat.f32.f32", "rr", [NAN], 0),
    ("min.f32", "rrr", [f(2), NAN], f(2)),
    ("max.f32", "rrr", [NAN, f(2)], f(2)),
    ("min.f32", "rrr", [0, f(-0.0)], f(-0.0)),
    ("max.NaN.f32", "rrr", [f(2), NAN], NAN, 80),
    ("max.xorsign.abs.f32", "rrr", [f(-3), f(2)], f(-3), 86),
    ("copysign.f32", "rrr", [f(-1), f(2)], f(-2)),
    ("div.approx.f32", "rrr", [f(2.0**127), f(2.0**127)], 0),
    ("set.ne.u32.f32", "rrr", [NAN, f(1)], 0),
    ("set.ltu.u32.f32", "rrr", [NAN, f(1)], 2**32 - 1),
    (IS("setp.eq.ftz.f32 p, %1, %2"), "rrr", [TINY, 0], 1),
    (IS("testp.subnormal.f32 p, %1"), "rr", [TINY], 1),
    (IS("testp.finite.f32 p, %1"), "rr", [INF], 0),
    ("set.gt.f16x2.f16x2", "rrr", [h(1, 3), h(2, 2)], h(0, 1)),
    ("set.gt.u32.f16x2", "rrr", [h(3, 1), h(2, 2)], 0xFFFF),
    (IS(".reg .pred q; setp.gt.f16x2 q|p, %1, %2"), "rrr", [h(1, 3), h(2, 2)], 1),
    ("neg.f16x2", "rr", [h(1, -2)], h(-1, 2)),
    ("add.ftz.f16", "hhh", [1, 1], 0),
    ("max.f16x2", "rrr", [h(1, 3), h(2, 2)], h(2, 3), 80),
    ("fma.rn.relu.f16x2", "rrrr", [h(1, 3), h(2, 2), h(-5, -5)], h(0, 1), 80),
    # 1.5 * 1.0078125 is half way between two bfloat16s, and the last term decides however small it is.
    ("fma.rn.bf16", "hhhh", [0x3FC0, 0x3F81, 0x8080], 0x3FC1, 80),
    ("cvt.rzi.s32.f32", "rr", [NAN], 0),
    ("cvt.rzi.s64.f32", "lr", [NAN], 2**63),
    ("cvt.rn.f16.s32", "hr", [2049], h(2048)),
    ("cvt.rna.tf32.f32", "rr", [f(1 + 2.0**-11)], f(1 + 2.0**-10), 80),
    ("cvt.rn.relu.f16x2.f32", "rrr", [f(-1), f(2)], h(2, 0), 80),
    ("cvt.rn.satfinite.e4m3x2.f32", "hrr", [INF, NAN], 0x7E7F, 89),
    ("cvt.rn.satfinite.e4m3x2.f16x2", "hr", [h(1, -448)], 0xFE38, 89),
    ("cvt.rn.f16x2.e4m3x2", "rh", [0xFE01], h(2.0**-9, -448), 89),
    ("cvt.rn.f16x2.e5m2x2", "rh", [0x7C3D], h(1.25, np.inf), 89),
]


def test_corners(card, tmp_path):
    cases = {
        Row(text, registers, lambda result=result: result, *arch): operands
        for text, registers, operands, result, *arch in CORNERS
    }
    ran = run_rows(card, tmp_path, cases, lambda row: [[*cases[row], 0, 0, 0][:4]])
    assert [(row.text, hex(result)) for row, [(_, result)] in ran if result != row.expected()] == []


APPROXIMATE = {"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
APPROXIMATE |= {"rcp": np.reciprocal, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5}


def test_approximations_are_within_a_cards_error(card, tmp_path):
    rows = [Row(f"{name}.approx.f32", "rr", function) for name, function in APPROXIMATE.items()]
    for row, results in run_rows(card, tmp_path, rows, lambda _: [[f(x)] * 4 for x in (0.3, 1.25, 2.9)]):
        for (operand,), result in results:
            error = 2**-11 if "tanh" in row.text else 2**-19
            assert number(result, "f32") == pytest.approx(row.expected(number(operand, "f32")), error, error)


LIBRARY = {"sin": math.sin, "exp": math.exp, "log": math.log, "erf": math.erf, "cbrt": math.cbrt}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nvidias_math_library_gives_its_usual_accuracy(card, tmp_path, dtype):
    """It is a few thousand instructions, which depend on each other's last bits."""
    calls = "".join(f"out[{i} * 8 + threadIdx.x] = {name}(x[threadIdx.x]);" for i, name in enumerate(LIBRARY))
    (tmp_path / "math.cu").write_text(f"__global__ void each(const DTYPE* x, DTYPE* out) {{ {calls} }}")
    x, out = dtype([1e-9, 0.3, 0.99, 2.5, 9.1, 80, 1e7, 1e30]), card.zeros((len(LIBRARY), 8), dtype)
    card.kernel(tmp_path / "math.cu", "each", {"DTYPE": x.dtype})(1, 8, card.to_device(x), out)
    for (name, function), found in zip(LIBRARY.items(), card.to_host(out), strict=True):
        expected = [math.inf if name == "exp" and each > 100 else function(each) for each in x.tolist()]
        np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps, err_msg=name)
