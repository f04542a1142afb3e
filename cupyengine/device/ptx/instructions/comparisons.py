"""What `setp` and `set` do with the outcome of a comparison, whatever was compared."""

from collections.abc import Sequence

from cupyengine.device.ptx.instructions.op import Op
from cupyengine.device.ptx.syntax import BITS

_COMBINATIONS = {"and": "&", "or": "|", "xor": "^"}
_ONES = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}


def compare(op: Op, result: str, outcomes: Sequence[str]) -> str:
    """`outcomes` has one condition, or one for each half of a packed pair."""
    combination = _COMBINATIONS.get(op.take(*_COMBINATIONS))

    def combined(outcome: str) -> str:
        return f"({outcome}) {combination} {op.read(3, 'pred')}" if combination else outcome

    if result != "pred":
        bits = BITS[result] // len(outcomes)
        true = _ONES.get(result.removesuffix("x2"), 2**bits - 1)
        parts = (f"({combined(each)} ? {true << bits * i:#x}u : 0u)" for i, each in enumerate(outcomes))
        return op.write(0, f"b{BITS[result]}", " | ".join(parts))
    first, *second = op.elements(0)
    if not second:
        return op.write(first, "pred", combined(outcomes[0]))
    other = outcomes[1] if len(outcomes) == 2 else f"!({outcomes[0]})"
    writes = f"{op.write(first, 'pred', 'p')} {op.write(second[0], 'pred', 'q')}"
    return f"{{ const bool p = {combined(outcomes[0])}, q = {combined(other)}; {writes} }}"
