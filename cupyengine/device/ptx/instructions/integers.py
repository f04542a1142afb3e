"""Integer arithmetic, logic and bit fields. Arithmetic wraps, and a shift by too much saturates."""

from cupyengine.device.ptx.instructions.comparisons import compare
from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.operands import c_type
from cupyengine.device.ptx.syntax import BITS

instruction = Handlers()

_PLAIN = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "neg": "-{a}",
    "abs": "{a} < 0 ? -{a} : {a}",
    "min": "{a} < {b} ? {a} : {b}",
    "max": "{a} > {b} ? {a} : {b}",
    "sad": "{c} + ({a} < {b} ? {b} - {a} : {a} - {b})",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "not": "~{a}",
    "cnot": "!{a}",
}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
RELATIONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_PERMUTATIONS = {  # the selector of `prmt` for each mode, by the low two bits of its own
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@instruction(*_PLAIN)
def plain(op: Op) -> str:
    type_name, formula = op.type(), _PLAIN[op.opcode]
    if "cc" in op.modifiers:
        return _carried(op, type_name, op.read(1, type_name), 2)
    if op.take("relu"):
        formula = f"({formula}) < 0 ? 0 : ({formula})"
    if type_name.endswith("x2"):
        halves = [{name: f"({type_name[:3]})({{{name}}} >> {by})" for name in "ab"} for by in (0, 16)]
        formula = f"pack({formula.format(**halves[0])}, {formula.format(**halves[1])})"
    elif op.take("sat"):
        formula = f"clamp<s32>((s64){formula})"
    elif (op.opcode, type_name) == ("not", "pred"):
        formula = "!{a}"
    return op.compute(type_name, [type_name] * (len(op.operands) - 1), formula)


@instruction("addc", "subc")
def with_carry(op: Op) -> str:
    type_name = op.type()
    return _carried(op, type_name, op.read(1, type_name), 2)


def _carried(op: Op, type_name: str, first: str, second: int) -> str:
    """`addc` and its kin read the carry flag, and `.cc` sets it."""
    unsigned = f"u{BITS[type_name]}"
    function = "subtract_with_borrow" if op.opcode.startswith("sub") else "add_with_carry"
    flags = f"{'carry' if op.opcode.endswith('c') else 'false'}, {'&carry' if op.take('cc') else 'nullptr'}"
    return op.write(0, unsigned, f"{function}<{unsigned}>({first}, {op.read(second, unsigned)}, {flags})")


@instruction("mul", "mad", "madc", "mul24", "mad24")
def multiply(op: Op) -> str:
    type_name, part = op.type(), op.need("lo", "hi", "wide")
    bits, wide = BITS[type_name], f"{type_name[0]}{2 * BITS[type_name]}"
    if op.opcode.endswith("24"):
        product = f"({wide})({{a}} << 8 >> 8) * ({{b}} << 8 >> 8) >> {16 if part == 'hi' else 0}"
    else:
        product = "{a} * {b}" if part == "lo" else f"({wide}){{a}} * {{b}}" + f" >> {bits}" * (part == "hi")
    result = wide if part == "wide" else type_name
    if op.opcode.startswith("mul"):
        return op.compute(result, [type_name] * 2, product)
    if op.opcode == "madc" or "cc" in op.modifiers:
        return _carried(op, type_name, product.format(a=op.read(1, type_name), b=op.read(2, type_name)), 3)
    formula = f"clamp<s32>((s64)(s32)({product}) + {{c}})" if op.take("sat") else f"({product}) + {{c}}"
    return op.compute(result, [type_name, type_name, result], formula)


@instruction("div", "rem")
def divide(op: Op) -> str:
    """A card gives an unspecified value for a divisor of zero."""
    type_name = op.type()
    formula = "{a} / {b}" if op.opcode == "div" else "{a} % {b}"
    if type_name[0] == "s":  # the host would trap on the smallest integer over -1
        formula = f"{{b}} == -1 ? {'-{a}' if op.opcode == 'div' else '0'} : {formula}"
    check = f"if (!{op.read(2, type_name)}) {op.fail('an integer division by zero')}"
    return f"{check} {op.compute(type_name, [type_name] * 2, formula)}"


@instruction("shl", "shr")
def shift(op: Op) -> str:
    type_name = op.type()
    bits, operator = BITS[type_name], "<<" if op.opcode == "shl" else ">>"
    if op.operands[2].isdigit() and int(op.operands[2]) < bits:
        formula = f"{{a}} {operator} {{b}}"
    elif type_name[0] == "s" and op.opcode == "shr":
        formula = f"{{a}} >> ({{b}} < {bits} ? {{b}} : {bits - 1})"
    else:
        formula = f"({{a}} {operator} ({{b}} & {bits - 1})) & -({c_type(type_name)})({{b}} < {bits})"
    return op.compute(type_name, [type_name, "u32"], formula)


@instruction("shf")
def funnel_shift(op: Op) -> str:
    by = "({c} & 31)" if op.need("wrap", "clamp") == "wrap" else "({c} < 32 ? {c} : 32)"
    shifted = f"<< {by} >> 32" if op.need("l", "r") == "l" else f">> {by}"
    return op.compute(op.need("b32"), ["b32"] * 3, f"((u64){{b}} << 32 | {{a}}) {shifted}")


@instruction("lop3")
def truth_table(op: Op) -> str:
    return op.compute(op.need("b32"), ["b32"] * 4, "lop3({a}, {b}, {c}, {d})")


@instruction("prmt")
def permute(op: Op) -> str:
    selector = "{c}"
    if mode := op.take(*_PERMUTATIONS):
        table = sum(each << 16 * index for index, each in enumerate(_PERMUTATIONS[mode]))
        selector = f"{table:#x}ull >> 16 * ({{c}} & 3)"
    return op.compute(op.need("b32"), ["b32"] * 3, f"permute({{a}}, {{b}}, {selector})", outline=True)


@instruction("popc", "clz", "bfind")
def count_bits(op: Op) -> str:
    type_name = op.type()
    top, shift_amount = BITS[type_name] - 1, op.take("shiftamt")
    highest = "highest_bit({a} < 0 ? ~{a} : {a})"
    formulas = {
        "popc": "__builtin_popcountll({a})",
        "clz": f"{top} - {highest}",
        "bfind": f"{highest} < 0 ? -1 : {top} - {highest}" if shift_amount else highest,
    }
    return op.compute("u32", [type_name], formulas[op.opcode], outline=True)


@instruction("brev", "bfe", "bfi", "fns")
def bit_field(op: Op) -> str:
    type_name = op.type()
    sources, formula = {
        "brev": ([type_name], "reverse_bits({a})"),
        "bfe": ([type_name, "u8", "u8"], "extract_bits({a}, {b}, {c})"),
        "bfi": ([type_name, type_name, "u8", "u8"], "insert_bits({a}, {b}, {c}, {d})"),
        "fns": (["u32", "u32", "s32"], "nth_set_bit({a}, {b}, {c})"),
    }[op.opcode]
    return op.compute(type_name, sources, formula)


@instruction("bmsk", "szext")
def mask_or_extend(op: Op) -> str:
    type_name = op.type()
    limited = "({} & 31)" if op.need("wrap", "clamp") == "wrap" else "({0} < 32 ? {0} : 32)"
    a, b = limited.format("{a}"), limited.format("{b}")
    formula = f"insert_bits(~0u, 0u, {a}, {b})" if op.opcode == "bmsk" else f"extract_bits({{a}}, 0, {b})"
    return op.compute(type_name, [type_name, "u32"], formula, outline=True)


@instruction("dp4a", "dp2a")
def dot_product(op: Op) -> str:
    count, first = (4, 0) if op.opcode == "dp4a" else (2, 2 * (op.need("lo", "hi") == "hi"))
    a, b, bits = op.type()[0], op.type()[0], 32 // count
    terms = (f"({a}{bits})({{a}} >> {bits * i}) * ({b}8)({{b}} >> {8 * (first + i)})" for i in range(count))
    return op.compute("u32", ["u32"] * 3, " + ".join(["{c}", *terms]), outline=True)


@instruction("setp", "set")
def comparison(op: Op) -> str:
    relation = RELATIONS[op.need(*RELATIONS)]
    result, type_name = op.type() if op.opcode == "set" else "pred", op.type()
    return compare(op, result, [f"{op.read(1, type_name)} {relation} {op.read(2, type_name)}"])


@instruction("selp")
def select(op: Op) -> str:
    type_name = op.type()
    return op.compute(type_name, [type_name, type_name, "pred"], "{c} ? {a} : {b}")


@instruction("slct")
def select_by_sign(op: Op) -> str:
    type_name, sign = op.type(), op.type() + ".ftz" * bool(op.take("ftz"))
    return op.compute(type_name, [type_name, type_name, sign], "{c} >= 0 ? {a} : {b}")
