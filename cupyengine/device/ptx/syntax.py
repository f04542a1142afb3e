"""What a PTX module is made of: variables, functions, and their instructions."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

Frames = tuple[tuple[str, int], ...]
"""Where an instruction came from: a file and line, and then each call that it was inlined at."""

_PACKED = {"f16x2": 32, "bf16x2": 32, "s16x2": 32, "u16x2": 32, "e4m3x2": 16, "e5m2x2": 16}
_OTHERS = {"pred": 1, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "f16": 16, "f32": 32, "f64": 64}
_INTEGERS = {f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)}

BITS = _PACKED | _OTHERS | _INTEGERS | {"b1": 1, "s4": 4, "u4": 4}
"""Of each type."""


class Unsupported(Exception):
    """PTX that may well be valid, but has no translation."""


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    space: str
    """global, const, shared, local or param."""
    type: str
    nbytes: int
    """0 for dynamic shared memory."""
    alignment: int
    initializer: str = ""

    @property
    def source_name(self) -> str:
        """`tile` for `_ZZ6kernelPfE4tile`: the last name in a mangled one."""
        lengths = r"(?<=E)\d+" if self.name.startswith("_ZZ") else r"\d+"  # a function's own follows an E
        for length in re.finditer(lengths, self.name) if self.name.startswith("_Z") else ():
            start, end = length.end(), length.end() + int(length[0])
            if end <= len(self.name) and re.fullmatch(r"E?(_\d|__\d+_)?(\$\d+)?", self.name[end:]):
                return self.name[start:end]
        return self.name


@dataclass(eq=False)
class Scope:
    """A pair of braces. Its registers, labels and variables hide those of the scopes round it."""

    number: int
    outer: "Scope | None" = None
    registers: dict[str, str] = field(default_factory=dict)
    """The type of each. `%r<9>` is entered as `%r<>`."""
    labels: set[str] = field(default_factory=set)
    targets: dict[str, list[str]] = field(default_factory=dict)
    """The tables of labels that `brx` jumps through."""
    variables: dict[str, Variable] = field(default_factory=dict)

    def outwards(self) -> list["Scope"]:
        return [self, *(self.outer.outwards() if self.outer else ())]


@dataclass(frozen=True)
class Label:
    name: str
    scope: Scope


@dataclass(frozen=True)
class Instruction:
    name: str
    """With its modifiers, such as `ld.global.v4.f32`."""
    operands: list[str]
    guard: str
    """A predicate, perhaps after `!`, or nothing."""
    scope: Scope
    frames: Frames


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    max_threads: int | None
    in_clusters: bool = False
    scopes: list[Scope] = field(default_factory=list)
    """Empty if the function is only declared."""
    body: list[Instruction | Label] = field(default_factory=list)

    def layout(self) -> tuple[tuple[int, int], ...]:
        """The offset and size of each of a kernel's parameters, as CUDA packs them."""
        places, end = [], 0
        for parameter in self.parameters:
            start = end + -end % parameter.alignment
            places.append((start, parameter.nbytes))
            end = start + parameter.nbytes
        return tuple(places)


@dataclass
class Module:
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)


def own_line(frames: Frames) -> str | None:
    """`file.cu:line`, in the function's own file and so outside NVIDIA's headers."""
    lines = (f"{PurePath(file).name}:{line}" for file, line in frames if file == frames[-1][0])
    return next(lines, None)
