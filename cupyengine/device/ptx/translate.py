"""
Translates PTX to C++ for the emulator. A register is a local variable, a label is a label, and a predicate
is an `if`. The instructions are in `instructions/`, and the functions that they call in `cuda/ptx/`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cupyengine.device.ptx.instructions import translate_instruction
from cupyengine.device.ptx.operands import Operands
from cupyengine.device.ptx.syntax import Function, Instruction, Label, Module, Unsupported, own_line
from cupyengine.device.ptx.unit import Unit
from cupyengine.errors import NeedsGpu

PLACES_FILE = "<ptx>"
"""In the debugging information of sanitized code, line n of this file is the unit's place n."""


@dataclass(frozen=True)
class Translation:
    text: str
    """
    A namespace, to follow `#include <ptx.h>`. It has `char* globals[]`, to be filled with the address of each
    of `unit.globals`; `char* static_shared()`; and `void entryN(const char* parameters)` for the Nth entry.
    """
    unit: Unit


def translate(
    module: Module, entries: Sequence[str], origin: str, *, sanitized: bool, namespace: str = "unit"
) -> Translation:
    """Raises NeedsGpu at the first instruction that has no translation."""
    if any(module.functions[name].in_clusters for name in entries):
        raise NeedsGpu(origin, "thread block clusters")
    unit = Unit(module, entries, sanitized=sanitized)
    defined = [function for function in unit.functions if function.scopes]
    bodies = [line for function in defined for line in _function(unit, function, origin)]
    lines = [
        f"namespace {namespace} {{",
        "using namespace emu::ptx;",
        f"char* globals[{len(unit.globals) + 1}];",
        f"alignas(1024) thread_local char emu_window[{unit.shared_span + 1}];",
        "__attribute__((noinline)) char* static_shared() { return emu_window; }",
        *(f"PTX_OUTLINED {definition.replace('@', name)}" for definition, name in unit.helpers.items()),
        *(f"{_head(unit, function)};" for function in defined),
        *bodies,
    ]
    for index, name in enumerate(entries):
        thread = f"Thread(static_shared(), {unit.shared_span}, __builtin_frame_address(0))"
        call = f"{unit.function_name(module.functions[name])}({thread}, parameters)"
        lines.append(f"void entry{index}(const char* parameters) {{ {call}; }}")
    return Translation("\n".join([*lines, "}", ""]), unit)


def _head(unit: Unit, function: Function) -> str:
    """A device function is given the address of each of its results, and then of each parameter."""
    parameters = "const char* parameters" if function.is_entry else "const u64* parameters"
    return f"static void {unit.function_name(function)}(const Thread& thread, {parameters})"


def _function(unit: Unit, function: Function, origin: str) -> Iterator[str]:
    operands, lines = Operands(unit, function), []
    for statement in function.body:
        if isinstance(statement, Label):
            lines.append(f"{operands.label(statement.name, statement.scope)}:;")
            continue
        if unit.sanitized:
            lines.append(f'#line {unit.place(statement.frames)} "{PLACES_FILE}"')
        try:
            lines.append(_guarded(statement, operands))
        except Unsupported as part:
            detail = f"{part} in " if part.args else ""
            where = own_line(statement.frames) or origin
            raise NeedsGpu(origin, f"{detail}the instruction {statement.name} ({where})") from None
    yield _head(unit, function) + " {"
    yield "char *const statics = thread.statics, *const dynamics = thread.dynamics; bool carry = false;"
    yield from operands.declarations.values()
    yield from lines
    yield '#line 1 "<cupyengine>"'
    yield "}"


def _guarded(instruction: Instruction, operands: Operands) -> str:
    code = translate_instruction(instruction, operands)
    if not instruction.guard:
        return code
    body = code if code.count(";") == 1 else f"{{ {code} }}"  # GCC pays for each block at every label
    return f"if ({operands.read(instruction.guard, 'pred', instruction.scope)}) {body}"
