"""`mov`, which also packs and unpacks registers, and `cvt` between every pair of types."""

from cupyengine.device.ptx.instructions.floats import ROUNDINGS, halves
from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.operands import FLUSHED, c_type
from cupyengine.device.ptx.syntax import BITS, Unsupported

instruction = Handlers()

_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@instruction("mov")
def move(op: Op) -> str:
    type_name = op.type()
    if op.operands[0].startswith("{"):
        parts = op.elements(0)
        bits = BITS[type_name] // len(parts)
        writes = (op.write(part, f"b{bits}", f"whole >> {bits * i}") for i, part in enumerate(parts))
        return f"{{ const u64 whole = {op.read(1, type_name)}; {' '.join(writes)} }}"
    if op.operands[1].startswith("{"):
        parts = op.elements(1)
        bits, whole = BITS[type_name] // len(parts), c_type(type_name)
        reads = (f"({whole}){op.read(part, f'b{bits}')} << {bits * i}" for i, part in enumerate(parts))
        return op.write(0, type_name, " | ".join(reads))
    return op.compute(type_name, [type_name], "{a}")


@instruction("cvt")
def convert(op: Op) -> str:
    if op.take("pack"):
        return _pack_integers(op)
    target, source = op.type(), op.type()
    if _is_integer(target) and _is_integer(source):
        return op.compute(target, [source], f"clamp<{c_type(target)}>({{a}})" if op.take("sat") else "{a}")

    flush, mode, whole = bool(op.take("ftz")), op.take(*ROUNDINGS, "rna") or "rn", op.take(*_TO_WHOLE)
    values = _values(op, source, exact=mode == "rn" and target in ("f32", "f64"))
    if whole:
        values = [f"__builtin_{_TO_WHOLE[whole]}({value})" for value in values]
    clamp = op.take("sat", "relu")
    if _is_integer(target):  # it saturates whether asked to or not
        nan = 1 << BITS[target] - 1 if source == "f64" or BITS[target] == 64 else 0
        formula = f"to_integer<{c_type(target)}>({values[0]}, {nan:#x}ull)"
    else:
        if clamp:
            values = [f"{'saturate' if clamp == 'sat' else 'relu'}({value})" for value in values]
        in_float = source != "f64" and not _is_integer(source)
        element, finite = target.removesuffix("x2"), bool(op.take("satfinite"))
        parts = [_narrowed(element, value, mode, finite, in_float) for value in values]
        if target == "f64" and _is_integer(source) and mode != "rn":
            parts = [f"rounding({mode}, [](auto a) {{{{ return (f64)a; }}}}, {{a}})"]
        formula = parts[0] if len(parts) == 1 else f"{parts[0]} | (u32){parts[1]} << {BITS[element]}"

    def held(type_name: str) -> str:
        return FLUSHED if flush and type_name == "f32" else type_name

    simple = formula in ("{a}", "from_bf16({a})")
    return op.compute(held(target), [held(source)] * (len(op.operands) - 1), formula, outline=not simple)


def _is_integer(type_name: str) -> bool:
    return type_name[0] in "su"


def _values(op: Op, source: str, *, exact: bool) -> list[str]:
    """The numbers to convert, lowest first. Unless `exact`, an integer is first rounded to odd."""
    if len(op.operands) == 3:
        return ["{b}", "{a}"]
    if source in ("e4m3x2", "e5m2x2"):
        return [f"from_{source[:4]}({{a}})", f"from_{source[:4]}({{a}} >> 8)"]
    if _is_integer(source) and not exact:
        return ["integer_to_odd({a})"]
    return [half("{a}") for half in halves(source)]


def _narrowed(element: str, value: str, mode: str, finite: bool, in_float: bool) -> str:
    if element == "f64" or (element == "f32" and mode == "rn"):
        return value
    if element in ("f16", "bf16") and mode == "rn" and in_float and not finite:
        return f"to_{element}({value})"
    bits = f"encode({element.upper()}, {value}, {mode}, {str(finite).lower()})"
    return {"f32": f"as_f32({bits})", "tf32": f"{bits} << 13"}.get(element, bits)


def _pack_integers(op: Op) -> str:
    """Two saturated integers, below what is left of a third operand."""
    op.need("sat")
    target = op.need("s16", "u16", "s8", "u8", "s4", "u4", "s2", "u2")
    op.need("s32")
    bits = int(target[1:])
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if target[0] == "s" else (0, 2**bits - 1)
    field = f"(({{0}} < {low} ? {low} : {{0}} > {high} ? {high} : {{0}}) & {2**bits - 1})"
    formula = f"{field.format('{b}')} | {field.format('{a}')} << {bits}"
    if op.take("b32"):
        formula += f" | {{c}} << {2 * bits}"
    elif bits != 16:
        raise Unsupported
    return op.compute("u32", ["s32"] * (len(op.operands) - 1), formula, outline=True)
