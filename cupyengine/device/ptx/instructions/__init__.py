"""The translation of each instruction, in a file per family."""

from cupyengine.device.ptx.instructions import (
    control,
    conversions,
    floats,
    integers,
    matrices,
    memory,
    synchronisation,
    video,
)
from cupyengine.device.ptx.instructions.op import Op
from cupyengine.device.ptx.operands import Operands
from cupyengine.device.ptx.syntax import BITS, Instruction, Unsupported

_FAMILIES = (control, conversions, integers, matrices, memory, synchronisation, video)
_HANDLERS = {name: handler for family in _FAMILIES for name, handler in family.instruction.items()}


def translate_instruction(instruction: Instruction, operands: Operands) -> str:
    """C++ statements, on one line. A modifier that nothing has taken is refused, never ignored."""
    op = Op(instruction, operands)
    types = [modifier for modifier in op.modifiers if modifier in BITS]
    on_floats = op.opcode in floats.instruction and floats.TYPES.intersection(types[-1:])
    handler = floats.instruction[op.opcode] if on_floats else _HANDLERS.get(op.opcode)
    if not handler:
        raise Unsupported
    try:
        code = handler(op)
    except (
        IndexError,
        ValueError,
    ):  # the assembler took its operands, so it is a form that the handler lacks
        raise Unsupported from None
    if op.modifiers:
        raise Unsupported
    return code
