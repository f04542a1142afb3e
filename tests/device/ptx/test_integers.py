"""Integer instructions against Python's unbounded integers, by the definitions in the PTX manual."""

import itertools
import random

from tests.device.ptx.scalars import WIDTHS, Row, run_rows

EDGES = [0, 1, 31, 32, 33, 64, 0x7FFF, 0x8000, 2**31 - 1, 2**31, 2**63, 2**64 - 1]


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def clamp(value, low=-(2**31), high=2**31 - 1):
    return min(max(value, low), high)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def bits_of(value, count=32):
    return [value >> i & 1 for i in range(count)]


def join(parts, width=1):
    return sum(part % 2**width << width * i for i, part in enumerate(parts))


def parts(value, width, sign=False):
    return [signed(value >> at, width) if sign else value >> at & 2**width - 1 for at in range(0, 32, width)]


def extract(a, start, length, top, sign):
    start, length, bits = start % 256, length % 256, bits_of(a, top + 1)
    fill = bits[min(start + length - 1, top)] if sign and length else 0
    return join(bits[start + i] if i < length and start + i <= top else fill for i in range(top + 1))


def insert(a, b, start, length):
    bits = bits_of(b)
    for i in range(length % 256):
        if start % 256 + i < 32:
            bits[start % 256 + i] = a >> i & 1
    return join(bits)


def permute(a, b, c):
    table = parts(a, 8) + parts(b, 8)
    return join(((table[n % 8] >> 7) * 255 if n & 8 else table[n] for n in parts(c, 4)[:4]), 8)


def nth_bit(mask, base, n):
    found = [at for at in range(base, 32 if n > 0 else -1, 1 if n > 0 else -1) if mask >> at & 1]
    return found[abs(n) - 1] if len(found) >= abs(n) else -1


def pairs(a, b, width, signs=(False, False)):
    return zip(parts(a, width, signs[0]), parts(b, width, signs[1]), strict=True)


s = signed
ODD = ".reg .b32 odd; or.b32 odd, %2, 1; "
WIDE = ".reg .b32 a<2>, b<2>; mov.b64 {a0, a1}, %1; mov.b64 {b0, b1}, %2; "
ROWS = [
    Row("add.s16", "hhh", lambda a, b: a + b),
    Row("add.sat.s32", "rrr", lambda a, b: clamp(s(a) + s(b))),
    Row("sub.sat.s32", "rrr", lambda a, b: clamp(s(a) - s(b))),
    Row("sub.s64", "lll", lambda a, b: a - b),
    Row("mul.lo.u16", "hhh", lambda a, b: a * b),
    Row("mul.hi.s16", "hhh", lambda a, b: s(a, 16) * s(b, 16) >> 16),
    Row("mul.hi.u32", "rrr", lambda a, b: a * b >> 32),
    Row("mul.hi.s64", "lll", lambda a, b: s(a, 64) * s(b, 64) >> 64),
    Row("mul.wide.u16", "rhh", lambda a, b: a * b),
    Row("mad.wide.s32", "lrrl", lambda a, b, c: s(a) * s(b) + c),
    Row("mad.hi.sat.s32", "rrrr", lambda a, b, c: clamp((s(a) * s(b) >> 32) + s(c))),
    Row("mul24.lo.s32", "rrr", lambda a, b: s(a, 24) * s(b, 24)),
    Row("mad24.hi.u32", "rrrr", lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c),
    Row(ODD + "div.s32 %0, %1, odd;", "rrr", lambda a, b: quotient(s(a), s(b | 1))),
    Row(ODD + "rem.s32 %0, %1, odd;", "rrr", lambda a, b: s(a) - quotient(s(a), s(b | 1)) * s(b | 1)),
    Row(ODD + "div.u32 %0, %1, odd;", "rrr", lambda a, b: a // (b | 1)),
    Row("abs.s32", "rr", lambda a: abs(s(a))),
    Row("neg.s64", "ll", lambda a: -a),
    Row("min.s16", "hhh", lambda a, b: min(s(a, 16), s(b, 16))),
    Row("max.u64", "lll", max),
    Row("sad.s32", "rrrr", lambda a, b, c: abs(s(a) - s(b)) + c),
    Row(
        WIDE + "add.cc.u32 a0, a0, b0; addc.u32 a1, a1, b1; mov.b64 %0, {a0, a1};", "lll", lambda a, b: a + b
    ),
    Row(
        WIDE + "sub.cc.u32 a0, a0, b0; subc.u32 a1, a1, b1; mov.b64 %0, {a0, a1};", "lll", lambda a, b: a - b
    ),
    Row(
        WIDE + "mad.lo.cc.u32 b0, a0, a1, b0; madc.hi.u32 b1, a0, a1, b1; mov.b64 %0, {b0, b1};",
        "lll",
        lambda a, b: a % 2**32 * (a >> 32) + b,
    ),
    Row("shl.b32", "rrr", lambda a, b: a << min(b, 32)),
    Row("shl.b16", "hhr", lambda a, b: a << min(b, 16)),
    Row("shr.u64", "llr", lambda a, b: a >> b),
    Row("shr.s32", "rrr", lambda a, b: s(a) >> b),
    Row("shr.s16 %0, %1, 3;", "hh", lambda a: s(a, 16) >> 3),
    Row("shf.l.wrap.b32", "rrrr", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    Row("shf.r.clamp.b32", "rrrr", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    Row("cnot.b32", "rr", lambda a: a == 0),
    Row("lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) | 0xaa;", "rrrr", lambda a, b, c: a & b | c),
    Row("lop3.b32 %0, %1, %2, %3, 0x1a;", "rrrr", lambda a, b, c: (a & b | c) ^ a),
    Row("prmt.b32", "rrrr", permute),
    Row("prmt.b32.f4e", "rrrr", lambda a, b, c: (b << 32 | a) >> 8 * (c % 4)),
    Row("prmt.b32.rc16", "rrrr", lambda a, b, c: parts(a, 16)[c % 2] * 0x10001),
    Row("popc.b64", "rl", int.bit_count),
    Row("clz.b32", "rr", lambda a: 32 - a.bit_length()),
    Row("bfind.s32", "rr", lambda a: max(s(a), ~s(a)).bit_length() - 1),
    Row("bfind.shiftamt.u64", "rl", lambda a: 64 - a.bit_length() if a else -1),
    Row("brev.b32", "rr", lambda a: join(reversed(bits_of(a)))),
    Row("bfe.s32", "rrrr", lambda a, b, c: extract(a, b, c, 31, True)),
    Row("bfe.u32", "rrrr", lambda a, b, c: extract(a, b, c, 31, False)),
    Row("bfe.s64 %0, %1, 29, 7;", "ll", lambda a: extract(a, 29, 7, 63, True)),
    Row("bfi.b32", "rrrrr", insert),
    Row("fns.b32 %0, %1, 3, 2;", "rr", lambda a: nth_bit(a, 3, 2)),
    Row("fns.b32 %0, %1, 20, -3;", "rr", lambda a: nth_bit(a, 20, -3)),
    Row("bmsk.wrap.b32", "rrr", lambda a, b: 2 ** (b % 32) - 1 << a % 32),
    Row("szext.clamp.s32", "rrr", lambda a, b: s(a, min(b, 32)) if b else 0),
    Row("dp4a.s32.u32", "rrrr", lambda a, b, c: c + sum(x * y for x, y in pairs(a, b, 8, (True, False)))),
    Row(
        "dp2a.hi.u32.s32",
        "rrrr",
        lambda a, b, c: c + sum(x * y for x, y in zip(parts(a, 16), parts(b, 8, True)[2:], strict=True)),
    ),
    Row("vabsdiff4.u32.u32.u32.add", "rrrr", lambda a, b, c: c + sum(abs(x - y) for x, y in pairs(a, b, 8))),
    Row(
        "vsub2.s32.s32.s32.sat",
        "rrrr",
        lambda a, b, _: join((clamp(x - y, -32768, 32767) for x, y in pairs(a, b, 16, (True, True))), 16),
    ),
    Row("set.lt.u32.s32", "rrr", lambda a, b: -(s(a) < s(b))),
    Row("set.hi.f32.u32", "rrr", lambda a, b: 0x3F800000 * (a > b)),
    Row(
        ".reg .pred p, q, r; setp.ne.b32 r, %3, 0; setp.ge.and.s32 p|q, %1, %2, !r; "
        "selp.b32 %0, 1, 0, p; @q add.u32 %0, %0, 2;",
        "rrrr",
        lambda a, b, c: 0 if c else 1 if s(a) >= s(b) else 2,
    ),
    Row("slct.u32.s32", "rrrr", lambda a, b, c: a if s(c) >= 0 else b),
    Row("cvt.s64.s8", "lr", lambda a: s(a, 8)),
    Row("cvt.u16.u64", "hl", lambda a: a),
    Row("cvt.sat.u8.s32", "rr", lambda a: clamp(s(a), 0, 255)),
    Row("cvt.sat.s32.u64", "rl", clamp),
    Row(
        "cvt.pack.sat.s8.s32.b32",
        "rrrr",
        lambda a, b, c: join([clamp(s(b), -128, 127), clamp(s(a), -128, 127)], 8) | c << 16,
    ),
]


def inputs(_):
    rng = random.Random(0)
    edges = [(a, b, rng.choice(EDGES), rng.choice(EDGES)) for a, b in itertools.product(EDGES, EDGES)]
    sizes = [(64, 64, 64, 64), (64, 5, 5, 5), (64, 64, 5, 5), (7, 7, 1, 1)] * 28
    return edges + [tuple(map(rng.getrandbits, each)) for each in sizes]


def test_integer_instructions(card, tmp_path):
    wrong = {}
    for row, results in run_rows(card, tmp_path, ROWS, inputs):
        for operands, result in results:
            if result != (expected := row.expected(*operands) % 2 ** WIDTHS[row.registers[0]]):
                wrong[row.text] = f"{list(map(hex, operands))} gave {result:#x}, not {expected:#x}"
    assert wrong == {}
