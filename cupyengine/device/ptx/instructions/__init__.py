"""The translation of each instruction, in a file per family."""

from cupyengine.device.ptx.instructions import (
    control,
    conversions,
    floats,
    integers,
    matrices,
    memory,
    synchronisation,
)
from cupyengine.device.ptx.instructions.op import Op
from cupyengine.device.ptx.operands import Operands
from cupyengine.device.ptx.syntax import Instruction, Unsupported

_FAMILIES = (control, conversions, integers, matrices, memory, synchronisation)
_HANDLERS = {name: handler for family in _FAMILIES for name, handler in family.instruction.items()}


def translate_instruction(instruction: Instruction, operands: Operands) -> str:
    """C++ statements, on one line. A modifier that nothing has taken is refused, never ignored."""
    op = Op(instruction, operands)
    on_floats = op.opcode in floats.instruction and floats.TYPES.intersection(op.modifiers)
    handler = floats.instruction[op.opcode] if on_floats else _HANDLERS.get(op.opcode)
    if not handler:
        raise Unsupported
    code = handler(op)
    if op.modifiers:
        raise Unsupported
    return code
