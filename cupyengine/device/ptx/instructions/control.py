"""Branches, calls and the ends of a thread."""

from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.storage import function_handle
from cupyengine.device.ptx.syntax import Unsupported

instruction = Handlers()

_BUILT_IN = {"vprintf": "print", "__assertfail": "fail_assertion"}


@instruction("bra")
def branch(op: Op) -> str:
    op.take("uni")
    return f"goto {op.names.label(op.operands[0], op.scope)};"


@instruction("brx")
def branch_by_table(op: Op) -> str:
    op.need("idx"), op.take("uni")
    table = next(
        scope.targets[op.operands[1]] for scope in op.scope.outwards() if op.operands[1] in scope.targets
    )
    cases = (f"case {index}: goto {op.names.label(name, op.scope)};" for index, name in enumerate(table))
    return f"switch ({op.read(0, 'u32')}) {{ {' '.join(cases)} }}"


@instruction("ret")
def leave(op: Op) -> str:
    op.take("uni")
    return "return;"


@instruction("exit")
def end_thread(op: Op) -> str:
    if not op.names.function.is_entry:
        raise Unsupported("a function that is not inlined, and ends its thread,")
    return "return;"


@instruction("trap", "brkpt")
def trap(op: Op) -> str:
    return op.fail("trap")


@instruction("call")
def call(op: Op) -> str:
    op.take("uni")
    position = int(op.operands[0].startswith("("))
    lists = [
        index
        for index in (0, position + 1)
        if index < len(op.operands) and op.operands[index].startswith("(")
    ]
    passed = [each for index in lists for each in op.elements(index)]
    if not all(op.names.variable(each, op.scope) for each in passed):
        raise Unsupported("an argument that is not a .param")
    addresses = ", ".join([*(op.read(each, "u64") for each in passed), "0"])
    return f"{{ const u64 passed[] = {{{addresses}}}; {_invocation(op, op.operands[position])} }}"


def _invocation(op: Op, target: str) -> str:
    unit = op.unit
    if function := unit.module.functions.get(target):
        if function.scopes and not function.is_entry:
            return f"{unit.function_name(function)}(thread, passed);"
        if target not in _BUILT_IN:
            raise Unsupported(f"the function {target}")
        return f"{_BUILT_IN[target]}(passed);"
    cases = (
        f"case {function_handle(unit.module, each.name)}: {unit.function_name(each)}(thread, passed); break;"
        for each in unit.functions
        if each.scopes and not each.is_entry
    )
    wild = op.fail("a call through a pointer that is no function")
    return f"switch ({op.read(target, 'u64')}) {{ {' '.join(cases)} default: {wild} }}"
