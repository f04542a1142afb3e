"""Spells a function's registers, constants and addresses in C++, as values of whatever type is asked for."""

import math
import re
import struct

from cupyengine.device.ptx.storage import RESERVED, function_handle
from cupyengine.device.ptx.syntax import BITS, Function, Instruction, Scope, Unsupported, Variable
from cupyengine.device.ptx.unit import Unit

FLUSHED = "f32.ftz"
"""The type of a float that is read or written with subnormals flushed to zero."""

_LONG = 1500  # instructions, from which the time to compile counts for more than the time to run
_BUILTINS = {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}
_SPECIAL = {
    **{f"%{name}.{axis}": f"{builtin}.{axis}" for name, builtin in _BUILTINS.items() for axis in "xyz"},
    "%laneid": "lane()",
    "%warpid": "(rank() / 32)",
    "%nwarpid": "64",
    "%smid": "0",
    "%nsmid": "1",
    "%lanemask_eq": "(1u << lane())",
    "%lanemask_lt": "((1u << lane()) - 1)",
    "%lanemask_le": "((2u << lane()) - 1)",
    "%lanemask_gt": "~((2u << lane()) - 1)",
    "%lanemask_ge": "~((1u << lane()) - 1)",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "tick()"),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), "(tick() >> 32)"),
    "WARP_SZ": "32",
}
_LITERAL = re.compile(r"\b\d\w*")
_INTEGER = re.compile(r"(?:[-+~!*/&|^<>()]|\b(?:0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?\b)+")
_FLOAT = re.compile(r"(-?)0[fF](\w{8})|(-?)0[dD](\w{16})|-?\d*\.?\d*(?:[eE][-+]?\d+)?")
_SUM = re.compile(r"([$%A-Za-z_][$\w]*)([-+].*)")


def c_type(type_name: str) -> str:
    """A type that C++ lacks, such as f16, is held as its bits."""
    if type_name in ("f32", "f64", FLUSHED):
        return type_name[:3]
    if type_name == "pred":
        return "bool"
    if BITS.get(type_name, 0) < 8:
        raise Unsupported(f"the type .{type_name}")
    return f"{'s' if type_name[0] == 's' and 'x' not in type_name else 'u'}{BITS[type_name]}"


def convert(value: str, held: str, wanted: str) -> str:
    """Between C++ types. A float keeps its bits, and an integer is extended or cut."""
    if held == wanted:
        return value
    if held[0] == "f":
        return convert(f"BIT_CAST(u{held[1:]}, {value})", f"u{held[1:]}", wanted)
    if wanted[0] == "f":
        return f"BIT_CAST({wanted}, {convert(value, held, f'u{wanted[1:]}')})"
    return f"({wanted})({value})"


class Operands:
    """Owns the C++ variables of one function."""

    def __init__(self, unit: Unit, function: Function) -> None:
        self.unit, self.function = unit, function
        self.declarations: dict[str, str] = {}
        self._registers: dict[tuple[Scope, str], tuple[str, str] | None] = {}
        self._own = {each.name: each for each in function.results + function.parameters}
        self._arrays: dict[Variable, str] = {}
        self._flushed = _always_flushed(function)
        self._ftz = "outlined_ftz" if len(function.body) > _LONG else "ftz"

    def read(self, operand: str, type_name: str, scope: Scope) -> str:
        wanted = c_type(type_name)
        if register := self.register(operand, scope):
            value = convert(*register, wanted)
            return f"{self._ftz}({value})" if type_name == FLUSHED and operand not in self._flushed else value
        if operand[0] == "!" and wanted == "bool":
            return "!" + self.read(operand[1:], type_name, scope)
        if operand in _SPECIAL:
            return f"({wanted}){_SPECIAL[operand]}"
        if _INTEGER.fullmatch(operand):
            wide = _LITERAL.sub(r"\g<0>LL", operand)  # PTX's constants have 64 bits
            return f"({wanted})({wide})"
        if match := _FLOAT.fullmatch(operand):
            return _float(match, type_name)
        if match := _SUM.fullmatch(operand):
            return f"({wanted})({self.read(match[1], type_name, scope)} {match[2].replace('+-', '-')})"
        return f"({wanted}){self._address_of(operand, scope)}"

    def write(self, operand: str, type_name: str, value: str, scope: Scope) -> str:
        if operand == "_":
            return f"(void)({value});"
        if not (register := self.register(operand, scope)):
            raise Unsupported(f"the operand {operand}")
        given = c_type(type_name)
        if type_name == FLUSHED:
            value = f"{self._ftz}((f32)({value}))"
        elif given[1:] == register[1][1:] and "f" not in given + register[1]:
            given = register[1]  # the assignment wraps
        elif given != register[1]:
            value = f"({given})({value})"
        return f"{register[0]} = {convert(value, given, register[1])};"

    def pointer(self, operand: str, space: str, scope: Scope) -> str:
        """The `char*` for `[base+offset]`. Every address but a shared one is the host's."""
        inside = operand.strip("[]")
        base = match[1] if (match := _SUM.fullmatch(inside)) else inside
        if not self.register(base, scope) and (variable := self.variable(base, scope)):
            space = variable.space
        if space == "shared":
            return self.unit.shared_pointer(self.read(inside, "u32", scope))
        return f"(char*){self.read(inside, 'u64', scope)}"

    def label(self, name: str, scope: Scope) -> str:
        owner = next(each for each in scope.outwards() if name in each.labels)
        return _identifier("at", name, owner)

    def register(self, name: str, scope: Scope) -> tuple[str, str] | None:
        """Its name and type in C++."""
        if (scope, name) not in self._registers:
            self._registers[scope, name] = self._declare(name, scope)
        return self._registers[scope, name]

    def variable(self, name: str, scope: Scope) -> Variable | None:
        return self._own.get(name) or self.unit.variable(name, scope)

    def _declare(self, name: str, scope: Scope) -> tuple[str, str] | None:
        family = name.rstrip("0123456789") + "<>" if name[-1].isdigit() else name
        for owner in scope.outwards():
            if type_name := owner.registers.get(name) or owner.registers.get(family):
                own, held = _identifier("r", name, owner), c_type(type_name).replace("s", "u")
                self.declarations[own] = f"{held} {own} = 0;"
                return own, held
        return None

    def _address_of(self, name: str, scope: Scope) -> str:
        unit = self.unit
        if name in ("%reserved_smem_offset_0", "%reserved_smem_offset_1", "%reserved_smem_offset_begin"):
            return str(unit.shared_address(RESERVED))
        if name in unit.module.functions:
            return str(function_handle(unit.module, name))
        if not (variable := self.variable(name, scope)):
            raise Unsupported(f"the operand {name}")
        if variable.space == "shared":
            return str(unit.shared_address(variable))
        if variable in unit.globals:
            return f"(u64)globals[{unit.globals.index(variable)}]"
        if name in self._own:
            index = list(self._own).index(name)
            is_entry = self.function.is_entry
            return (
                f"(u64)(parameters + {self.function.layout()[index][0]})"
                if is_entry
                else f"(u64)parameters[{index}]"
            )
        own = self._arrays.setdefault(variable, f"{variable.space}{len(self._arrays)}")
        poison = f" poison({own}, sizeof {own});" if variable.space == "local" else ""
        self.declarations[own] = f"alignas({variable.alignment}) char {own}[{variable.nbytes}];{poison}"
        return f"(u64){own}"


def _identifier(prefix: str, name: str, scope: Scope) -> str:
    escaped = name.replace("Z", "ZZ").replace("%", "Zp").replace("$", "Zd")
    return f"{prefix}{scope.number}_{escaped}"


def _float(match: re.Match[str], type_name: str) -> str:
    wanted = c_type(type_name)
    if digits := match[2] or match[4]:
        sign, written = match[1] or match[3] or "", "f32" if match[2] else "f64"
        value: float = struct.unpack(">f" if match[2] else ">d", bytes.fromhex(digits))[0]
        if wanted[0] != "f":
            return f"({wanted})0x{digits}"
        if not math.isfinite(value):
            return f"({wanted}){sign}as_{written}(0x{digits})"
        value = -value if sign else value
    else:
        value = float(match[0])
    if wanted[0] != "f":
        raise Unsupported(f"the operand {match[0]}")
    if type_name == FLUSHED and abs(value) < 2**-126:
        value *= 0
    return f"({wanted})({value.hex()})"


def _always_flushed(function: Function) -> set[str]:
    """The registers that only `.ftz` arithmetic writes, which need no flushing when they are read."""
    flushed, others = set(), set()
    for statement in function.body:
        if isinstance(statement, Instruction) and statement.operands:
            if ".ftz" in statement.name and statement.name.startswith(("add", "sub", "mul", "fma", "ex2")):
                flushed.add(statement.operands[0])
            else:
                others.update(re.split(r"[{},|]", statement.operands[0]))
    return flushed - others
