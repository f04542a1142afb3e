"""The part of a module that some kernels reach, and the names that it has in C++."""

import re
from collections.abc import Iterable, Iterator

from cupyengine.device.ptx.storage import (
    DYNAMIC_BASE,
    RESERVED,
    STATIC_BASE,
    lay_out_shared,
    names_in_initializer,
)
from cupyengine.device.ptx.syntax import Frames, Function, Instruction, Module, Scope, Variable

_NAME = re.compile(r"(?<![%\w$.])[A-Za-z_$][\w$]*|%reserved_smem")


class Unit:
    """
    Owns what the functions of one translation share. Its C++ depends only on what the entries reach, so a
    kernel compiles to the same library whatever else its module holds.
    """

    def __init__(self, module: Module, entries: Iterable[str], *, sanitized: bool) -> None:
        self.module, self.sanitized = module, sanitized
        self.functions: list[Function] = []
        self.variables: list[Variable] = []
        for name in entries:
            self._reach(module.functions[name])
        self.globals = [each for each in self.variables if each.space in ("global", "const")]
        self.dynamic = [each for each in self.variables if each.space == "shared" and not each.nbytes]
        static = [each for each in self.variables if each.space == "shared" and each.nbytes]
        self.shared_offsets, self.shared_span = lay_out_shared(static, gaps=sanitized)
        self.static_shared = lay_out_shared((each for each in static if each is not RESERVED), gaps=False)[1]
        self.places: dict[Frames, int] = {}
        """Numbered from 1, for `#line` and for messages."""
        self.helpers: dict[str, str] = {}
        """The name of each outlined formula, by the rest of its definition."""

    def variable(self, name: str, scope: Scope | None) -> Variable | None:
        for each in scope.outwards() if scope else ():
            if name in each.variables:
                return each.variables[name]
        return RESERVED if name == RESERVED.name else self.module.variables.get(name)

    def shared_address(self, variable: Variable) -> int:
        return STATIC_BASE + self.shared_offsets[variable] if variable.nbytes else DYNAMIC_BASE

    def shared_pointer(self, address: str) -> str:
        """Most kernels have one kind of shared memory, and need not ask which is meant."""
        if self.dynamic and self.shared_offsets:
            return f"thread.shared({address})"
        return f"({'dynamics' if self.dynamic else 'statics'} + (s32)({address}))"

    def function_name(self, function: Function) -> str:
        return f"function{self.functions.index(function)}"

    def place(self, frames: Frames) -> int:
        return self.places.setdefault(frames, len(self.places) + 1)

    def _reach(self, found: Function | Variable) -> None:
        if found in self.functions or found in self.variables:
            return
        if isinstance(found, Function):
            self.functions.append(found)
            names: Iterable[tuple[str, Scope | None]] = _names_in(found)
        elif found.space in ("global", "const", "shared"):
            self.variables.append(found)
            names = ((name, None) for name in names_in_initializer(found))
        else:
            return
        for name, scope in names:
            if other := self.variable(name, scope) or self.module.functions.get(name):
                self._reach(other)


def _names_in(function: Function) -> Iterator[tuple[str, Scope]]:
    for statement in function.body:
        if isinstance(statement, Instruction):
            for name in _NAME.findall(",".join(statement.operands)):
                if not any(name in scope.registers for scope in statement.scope.outwards()):
                    yield name, statement.scope
