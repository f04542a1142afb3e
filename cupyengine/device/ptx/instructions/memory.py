"""Loads, stores and atomics in every state space, and the conversions between their addresses."""

from cupyengine.device.ptx.instructions.floats import on_halves
from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.operands import c_type
from cupyengine.device.ptx.syntax import BITS, Unsupported

instruction = Handlers()

SCOPES = ("cta", "cluster", "gpu", "sys")
CACHE_HINTS = ("L1::", "L2::")

_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")
_UPDATES = {
    "add": "{a} + {b}",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "min": "{a} < {b} ? {a} : {b}",
    "max": "{a} > {b} ? {a} : {b}",
    "inc": "{a} >= {b} ? 0 : {a} + 1",
    "dec": "{a} == 0 || {a} > {b} ? {b} : {a} - 1",
    "exch": "{b}",
    "cas": "{a} == {b} ? {c} : {a}",
}


@instruction("ld", "ldu", "st")
def load_or_store(op: Op) -> str:
    """A vector is one access to the sanitizer, as it is to a card."""
    stores, space, order, type_name = op.opcode == "st", op.space(), _order(op), op.type()
    op.take("v2", "v4", "v8"), op.take(*_CACHE_OPERATORS)
    registers, element = op.elements(1 if stores else 0), c_type(type_name)
    code = [f"{element}* const at = ({element}*){op.pointer(0 if stores else 1, space)};"]
    if op.take("nc") and op.unit.sanitized:
        code.append("emu_reads_as_constant(at);")
    if order == "release":
        code.append("emu_fence();")
    elif not stores and order in ("volatile", "relaxed", "acquire"):
        code.append("emu_poll();")
    nbytes, atomic = len(registers) * BITS[type_name] // 8, order in ("relaxed", "acquire", "release")
    if op.unit.sanitized and space == "local":
        overflow = op.fail(
            f"out-of-bounds {'write' if stores else 'read'} of an array that is local to the thread"
        )
        code.append(f"if (!{_in_own_frame(op, nbytes)}) {overflow}")
    elif op.unit.sanitized and space != "param":
        code.append(f"emu_{'writes' if stores else 'reads'}(at, {nbytes}, {str(atomic).lower()});")
    for index, register in enumerate(registers):
        if register != "_":
            item = f"at[{index}]"
            code.append(
                f"{item} = {op.read(register, type_name)};" if stores else op.write(register, type_name, item)
            )
    if order == "acquire":
        code.append("__atomic_thread_fence(__ATOMIC_ACQUIRE);")
    return f"{{ {' '.join(code)} }}"


def _in_own_frame(op: Op, nbytes: int) -> str:
    """All of a function's local arrays are one variable in PTX. A callee may use its caller's."""
    own = [
        each for scope in op.scope.outwards() for each in scope.variables.values() if each.space == "local"
    ]
    if len(own) != 1 or not op.names.function.is_entry:
        return "thread.is_local(at)"
    return f"((u64)at - {op.read(own[0].name, 'u64')} <= {own[0].nbytes - nbytes}u)"


@instruction("atom", "red")
def atomic(op: Op) -> str:
    space, order, type_name, kind = op.space(), _order(op), op.type(), op.need(*_UPDATES)
    formula, first = _UPDATES[kind], int(op.opcode == "atom")
    if op.take("noftz") and kind == "add":
        formula = on_halves(type_name, formula)
    elif type_name == "f32" and space != "shared":
        formula = "ftz(ftz({a}) + ftz({b}))"
    values = [op.read(index, type_name) for index in range(first + 1, first + (3 if kind == "cas" else 2))]
    element = c_type(type_name)
    updated = formula.format(a="old", b=values[0], c=values[-1])
    code = [
        "emu_fence();" * (order in ("release", "acq_rel")),
        "emu_poll();" * first,
        f"{element}* const at = ({element}*){op.pointer(first, space)};",
        "emu_atomic_compares(at);" * (op.unit.sanitized and kind in ("cas", "min", "max")),
        f"{element} old = atomic_load(at);",
        f"while (!atomic_replace<{element}>(at, old, {updated})) {{}}",
        op.write(0, type_name, "old") if first else "",
    ]
    return f"{{ {' '.join(code)} }}"


def _order(op: Op) -> str:
    """Every fence is the host's strongest, so the scope of an ordering makes no difference."""
    op.drop(*SCOPES, "mmio", *CACHE_HINTS)
    return op.take(*_ORDERS)


@instruction("cvta")
def convert_address(op: Op) -> str:
    to_space, space, type_name = op.take("to"), op.space(), op.need("u64")
    if space != "shared":
        return op.compute(type_name, [type_name], "{a}")
    formula = "thread.shared_address({a})" if to_space else f"(u64){op.unit.shared_pointer('{a}')}"
    return op.compute(type_name, [type_name], formula)


@instruction("isspacep")
def is_in_space(op: Op) -> str:
    space = op.space()
    if space not in ("shared", "local", "global"):
        raise Unsupported
    return op.compute("pred", ["u64"], f"thread.is_{space}((char*){{a}})")


@instruction("membar", "fence")
def fence(op: Op) -> str:
    op.take(*SCOPES, "gl"), op.take("sc", "acq_rel", "acquire", "release")
    return "emu_fence();"


@instruction("prefetch", "prefetchu", "applypriority", "createpolicy")
def cache_hint(op: Op) -> str:
    """There is no cache to steer, and nothing looks at a policy."""
    op.modifiers.clear()
    return ""
