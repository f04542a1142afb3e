"""
Arithmetic on floats, halves and bfloat16, alone or in pairs. An `.approx` instruction gets the host's
accurate result, which is within the error that a card is allowed.
"""

from collections.abc import Callable

from cupyengine.device.ptx.instructions.comparisons import compare
from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.operands import FLUSHED
from cupyengine.device.ptx.syntax import Unsupported

instruction = Handlers()

TYPES = frozenset(("f16", "f16x2", "bf16", "bf16x2", "f32", "f64"))
ROUNDINGS = ("rn", "rz", "rm", "rp")

_NEAREST = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "fma": "fused({a}, {b}, {c})",
    "mad": "fused({a}, {b}, {c})",
    "div": "{a} / {b}",
    "rcp": "1 / {a}",
    "sqrt": "root({a})",
}
_UNROUNDED = {
    "neg": "-{a}",
    "abs": "magnitude({a})",
    "copysign": "with_sign({b}, {a})",
    "rsqrt": "1 / root({a})",
    "sin": "__builtin_sinf({a})",
    "cos": "__builtin_cosf({a})",
    "lg2": "__builtin_log2f({a})",
    "ex2": "__builtin_exp2f({a})",
    "tanh": "__builtin_tanhf({a})",
}
_RELATIONS = {
    "eq": "{a} == {b}",
    "lt": "{a} < {b}",
    "le": "{a} <= {b}",
    "gt": "{a} > {b}",
    "ge": "{a} >= {b}",
    "ne": "__builtin_islessgreater({a}, {b})",
    "num": "!__builtin_isunordered({a}, {b})",
}
_OPPOSITES = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}
_CLASSES = {
    "finite": "__builtin_isfinite({a})",
    "infinite": "__builtin_isinf({a}) != 0",
    "number": "{a} == {a}",
    "notanumber": "{a} != {a}",
    "normal": "__builtin_isnormal({a}) || {a} == 0",
    "subnormal": "__builtin_isfinite({a}) && !__builtin_isnormal({a}) && {a} != 0",
}


@instruction(*_NEAREST)
def rounded(op: Op) -> str:
    type_name, mode = op.type(), op.take(*ROUNDINGS) or "rn"
    formula = _NEAREST[op.opcode]
    if op.take("approx", "full") == "approx" and op.opcode == "div":
        formula = "approximate_quotient({a}, {b})"
    elif type_name == "f64" and mode != "rn":
        names = "abc"[: len(op.operands) - 1]
        body = formula.format(a="a", b="b", c="c")
        function = f"[]({', '.join(f'f64 {name}' for name in names)}) {{{{ return {body}; }}}}"
        formula = f"rounding({mode}, {function}, {', '.join(f'{{{name}}}' for name in names)})"
    elif mode != "rn" or (type_name not in ("f32", "f64") and op.opcode == "fma"):
        formula = f"round_to({type_name.removesuffix('x2').upper()}, {_in_double(op.opcode, mode)}, {mode})"
    return _apply(op, type_name, formula, outline=mode != "rn")


def _in_double(opcode: str, mode: str) -> str:
    """A double that rounds to any narrower format as the exact result would."""
    if opcode in ("add", "sub"):
        return f"sum_to_odd({{a}}, {'-' * (opcode == 'sub')}{{b}}, {mode})"
    if opcode in ("fma", "mad"):
        return f"sum_to_odd((f64){{a}} * {{b}}, {{c}}, {mode})"
    return _NEAREST[opcode].replace("{a}", "(f64){a}")


@instruction(*_UNROUNDED)
def unrounded(op: Op) -> str:
    op.take("approx")
    return _apply(op, op.type(), _UNROUNDED[op.opcode])


@instruction("min", "max")
def extreme(op: Op) -> str:
    function = "minimum" if op.opcode == "min" else "maximum"
    formula = f"{function}({{a}}, {{b}})"
    if op.take("xorsign"):
        op.need("abs")
        sign = "with_sign(1.f, {a}) * with_sign(1.f, {b})"
        formula = f"with_sign({function}(magnitude({{a}}), magnitude({{b}})), {sign})"
    if op.take("NaN"):
        formula = f"{{a}} != {{a}} || {{b}} != {{b}} ? NOT_A_NUMBER : {formula}"
    if len(op.operands) != 3:
        raise Unsupported
    return _apply(op, op.type(), formula, outline=True)


@instruction("setp", "set")
def comparison(op: Op) -> str:
    relation = op.need(*_RELATIONS, *_OPPOSITES)
    formula = _RELATIONS.get(relation) or f"!({_RELATIONS[_OPPOSITES[relation]]})"
    result, type_name = op.type() if op.opcode == "set" else "pred", op.type()
    flush = bool(op.take("ftz"))
    held = FLUSHED if flush and type_name == "f32" else type_name
    a, b = op.read(1, held), op.read(2, held)
    return compare(op, result, [formula.format(a=half(a), b=half(b)) for half in halves(type_name, flush)])


@instruction("testp")
def classify(op: Op) -> str:
    return op.compute("pred", [op.type()], _CLASSES[op.need(*_CLASSES)])


def halves(type_name: str, flush: bool = False) -> list[Callable[[str], str]]:
    """For each number that a register of this type holds, what turns the register into that number."""
    element = type_name.removesuffix("x2")
    if element not in ("f16", "bf16"):
        return [str]
    template = f"from_{element}(ftz_{element}({{}}))" if flush else f"from_{element}({{}})"
    low, high = template.format, template.format("{} >> 16").format
    return [low, high] if type_name.endswith("x2") else [low]


def on_halves(type_name: str, formula: str, flush: bool = False) -> str:
    """A formula on floats, as one on registers that hold one or two 16-bit numbers."""
    element, results = type_name.removesuffix("x2"), []
    for half in halves(type_name, flush):
        result = f"to_{element}({formula.format(a=half('{a}'), b=half('{b}'), c=half('{c}'))})"
        results.append(f"ftz_{element}({result})" if flush else result)
    return f"pack({', '.join(results)})" if len(results) == 2 else results[0]


def _apply(op: Op, type_name: str, formula: str, *, outline: bool = False) -> str:
    flush = bool(op.take("ftz"))
    if clamp := op.take("sat", "relu"):
        formula = f"{'saturate' if clamp == 'sat' else 'relu'}({formula})"
    if type_name not in ("f32", "f64"):
        formula, outline = on_halves(type_name, formula, flush), True
    elif flush and type_name == "f32":
        type_name = FLUSHED
    elif flush:
        formula = f"ftz({formula.replace('{a}', 'ftz({a})')})"
    return op.compute(type_name, [type_name] * (len(op.operands) - 1), formula, outline=outline)
