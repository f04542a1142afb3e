"""One instruction while it is translated: its modifiers, and its operands as C++."""

from collections.abc import Callable, Sequence

from cupyengine.device.ptx.operands import Operands, c_type
from cupyengine.device.ptx.syntax import BITS, Instruction, Unsupported

_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")


class Op:
    """Owns the modifiers that its handler has yet to take. An operand is given by position or as text."""

    def __init__(self, instruction: Instruction, names: Operands) -> None:
        self.opcode, *self.modifiers = instruction.name.split(".")
        self.operands, self.scope, self.frames = instruction.operands, instruction.scope, instruction.frames
        self.names, self.unit = names, names.unit

    def take(self, *choices: str) -> str:
        """The first modifier that is one of these, or nothing."""
        for index, modifier in enumerate(self.modifiers):
            if modifier in choices:
                return self.modifiers.pop(index)
        return ""

    def need(self, *choices: str) -> str:
        if not (modifier := self.take(*choices)):
            raise Unsupported
        return modifier

    def drop(self, *prefixes: str) -> None:
        """Takes the modifiers that mean nothing here, such as hints to a cache."""
        self.modifiers = [modifier for modifier in self.modifiers if not modifier.startswith(prefixes)]

    def type(self) -> str:
        return self.need(*BITS)

    def space(self) -> str:
        """Nothing for a generic address."""
        return self.take(*_SPACES).partition(":")[0]

    def read(self, operand: int | str, type_name: str) -> str:
        return self.names.read(self._text(operand), type_name, self.scope)

    def write(self, operand: int | str, type_name: str, value: str) -> str:
        return self.names.write(self._text(operand), type_name, value, self.scope)

    def pointer(self, operand: int, space: str) -> str:
        return self.names.pointer(self.operands[operand], space, self.scope)

    def elements(self, operand: int) -> list[str]:
        """Of `{a,b}`, `(a,b)` or `a|b`. Anything else has one."""
        return [each for each in self.operands[operand].strip("{}()").replace("|", ",").split(",") if each]

    def compute(self, result: str, sources: Sequence[str], formula: str, *, outline: bool = False) -> str:
        """
        Sets the first operand to a formula in `{a}`, `{b}` and so on, which are the others, of these types. A
        long formula is outlined: compiled once, as a function, however often the kernel has it.
        """
        if len(sources) != len(self.operands) - 1:
            raise Unsupported
        values = [self.read(index, type_name) for index, type_name in enumerate(sources, start=1)]
        names = "abcd"[: len(values)]
        if not outline:
            return self.write(0, result, formula.format(**dict(zip(names, values, strict=True))))
        parameters = ", ".join(f"{c_type(each)} {name}" for each, name in zip(sources, names, strict=True))
        body = formula.format(**{name: name for name in names})
        helpers = self.unit.helpers
        helper = helpers.setdefault(
            f"{c_type(result)} @({parameters}) {{ return {body}; }}", f"op{len(helpers)}"
        )
        return self.write(0, result, f"{helper}({', '.join(values)})")

    def fail(self, message: str) -> str:
        """Ends the launch. The host turns the number into a file and line."""
        return f'emu_fail("@<{self.unit.place(self.frames)}>: {message}");'

    def _text(self, operand: int | str) -> str:
        return operand if isinstance(operand, str) else self.operands[operand]


Handler = Callable[[Op], str]


class Handlers(dict[str, Handler]):
    """By opcode. Call it to get the decorator that adds one."""

    def __call__(self, *opcodes: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.update(dict.fromkeys(opcodes, handler))
            return handler

        return add
