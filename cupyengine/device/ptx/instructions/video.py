"""The video instructions, behind `__vsadu4` and its kin: on a word, its two halves or its four bytes."""

from cupyengine.device.ptx.instructions.integers import RELATIONS
from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.syntax import Unsupported

instruction = Handlers()

_FORMULAS = {
    "vadd": "{0} + {1}",
    "vsub": "{0} - {1}",
    "vabsdiff": "{0} < {1} ? {1} - {0} : {0} - {1}",
    "vmin": "{0} < {1} ? {0} : {1}",
    "vmax": "{0} > {1} ? {0} : {1}",
    "vavrg": "({0} + {1} + ({0} + {1} >= 0)) >> 1",
}


@instruction(*(name + count for name in (*_FORMULAS, "vset") for count in ("", "2", "4")))
def on_parts(op: Op) -> str:
    """An operand that selects a part of its register, such as `%r1.b2`, is refused."""
    name = op.opcode.rstrip("24")
    count = int(op.opcode.removeprefix(name) or 1)
    formula = _FORMULAS.get(name) or f"{{0}} {RELATIONS[op.need(*RELATIONS)]} {{1}}"
    result, a, b, bits = "u" if name == "vset" else op.type()[0], op.type()[0], op.type()[0], 32 // count
    parts = [
        f"({formula.format(f'(s64)({a}{bits})({{a}} >> {at})', f'(s64)({b}{bits})({{b}} >> {at})')})"
        for at in range(0, 32, bits)
    ]
    if count == 1 and len(op.operands) == 4 and "add" not in op.modifiers:
        raise Unsupported
    if op.take("sat"):
        parts = [f"clamp<{result}{bits}>{part}" for part in parts]
    packed = " | ".join(f"(u32)(u{bits}){part} << {bits * index}" for index, part in enumerate(parts))
    formula = " + ".join(["{c}", *parts]) if op.take("add") else packed
    return op.compute("u32", ["u32"] * (len(op.operands) - 1), formula, outline=True)
