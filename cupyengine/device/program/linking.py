"""Writes the C++ that stands in for a program's device code: each kernel, translated, and tables of them."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from cupyengine.device.cpu.host_compiler import folder_digest
from cupyengine.device.dtypes import BY_C_NAME, HostArray
from cupyengine.device.kernel import MAX_THREADS
from cupyengine.device.program.nvcc import CUDART_DIR
from cupyengine.device.ptx.module import PTX_DIR
from cupyengine.device.ptx.parser import parse
from cupyengine.device.ptx.storage import Globals
from cupyengine.device.ptx.syntax import Frames, Function, Module, Variable, own_line
from cupyengine.device.ptx.translate import PLACES_FILE, translate
from cupyengine.device.ptx.unit import Unit
from cupyengine.errors import NeedsGpu

_LONGEST_NAME = 100
_PLACE = re.compile(rf'(?<=#line )\d+(?= "{PLACES_FILE}")')
_PLACE_IN_MESSAGE = re.compile(r"@<(\d+)>")

# nvcc gives each unit a constructor that registers it, and these run in the order of linking.
_END = """
static const emu::cudart::Unit units[] = {{{units}}};
extern "C" const void* __cudaRegisterFatBinary(void*) {{ static int next; return &units[next++]; }}
extern "C" void emu_entry(const char* arguments);
static char* anchor() {{ static thread_local char emu_anchor; return &emu_anchor; }}
emu::Module emu_module = {{[](const char* arguments) {{ {bindings} emu_entry(arguments); }}, anchor}};
"""


@dataclass(frozen=True)
class TranslatedKernel:
    name: str
    namespace: str
    unit: Unit


class DeviceCode:
    """
    Owns the memory of a program's device variables. Once `text` is built, its `emu_addresses` must be filled
    with theirs. Each kernel is translated alone, so one that cannot be matters only if it is launched.
    """

    def __init__(self, ptx: Sequence[str], origin: str) -> None:
        self.variables: dict[Variable, HostArray] = {}
        self.kernels: list[TranslatedKernel] = []
        self.places: list[Frames] = []
        self._origin = origin
        self._code: list[str] = []
        self._bindings: list[str] = []
        units = ", ".join(self._add_unit(parse(text), number) for number, text in enumerate(ptx))
        self.text = "\n".join(
            [
                f"#include <ptx.h>  // {folder_digest(PTX_DIR)}",
                f'#include "{CUDART_DIR / "module.h"}"  // {folder_digest(CUDART_DIR)}',
                f"EMU_API char* emu_addresses[];\nchar* emu_addresses[{len(self.variables) + 1}];",
                *self._code,
                _END.format(units=units, bindings=" ".join(self._bindings)),
            ]
        )

    def _add_unit(self, module: Module, number: int) -> str:
        memory, rows = Globals(module, across_forks=True), []
        for each in module.variables.values():
            if each.space in ("global", "const"):
                rows.append(f'{{"{each.name}", emu_addresses + {len(self.variables)}, {each.nbytes}}}, ')
                self.variables[each] = memory.bytes_of(each.name)
        entries = [each for each in module.functions.values() if each.is_entry and each.scopes]
        kernels = [self._add_kernel(module, entry) for entry in entries]
        self._code.append(f"static const emu::cudart::Kernel kernels{number}[] = {{{''.join(kernels)}{{}}}};")
        self._code.append(
            f"static const emu::cudart::Variable variables{number}[] = {{{''.join(rows)}{{}}}};"
        )
        return f"{{kernels{number}, variables{number}}}"

    def _add_kernel(self, module: Module, entry: Function) -> str:
        name, types = _demangle(entry.name)
        start, namespace = f'{{"{entry.name}", {json.dumps(name)}', f"emu_kernel{len(self.kernels)}"
        try:
            translation = translate(module, [entry.name], self._origin, sanitized=True, namespace=namespace)
        except NeedsGpu as error:
            return f"{start}, nullptr, {json.dumps(error.what)}, 0, {MAX_THREADS}}}, "
        unit, first = translation.unit, len(self.places)
        self.kernels.append(TranslatedKernel(name, namespace, unit))
        self.places += unit.places
        text = _PLACE.sub(lambda place: str(first + int(place[0])), translation.text)
        self._code.append(_PLACE_IN_MESSAGE.sub(lambda place: self._line(first + int(place[1])), text))
        for index, variable in enumerate(unit.globals):
            slot = list(self.variables).index(variable)
            self._bindings.append(f"{namespace}::globals[{index}] = emu_addresses[{slot}];")
        layout = entry.layout()
        types = types if len(types) == len(layout) else [""] * len(layout)
        rows = (
            f"{{{at}, {size}, {_pointee(kind)}}}, " for (at, size), kind in zip(layout, types, strict=True)
        )
        self._code.append(
            f"static const emu::cudart::Parameter {namespace}_takes[] = {{{''.join(rows)}{{}}}};"
        )
        limits = f"{unit.static_shared}, {entry.max_threads or MAX_THREADS}"
        return f"{start}, {namespace}::entry0, nullptr, {limits}, {len(layout)}, {namespace}_takes}}, "

    def _line(self, place: int) -> str:
        """As part of a string for printf."""
        return json.dumps(own_line(self.places[place - 1]) or self._origin)[1:-1].replace("%", "%%")


def _demangle(symbol: str) -> tuple[str, list[str]]:
    """A kernel's name, and the types of its parameters, which are not known for an `extern "C"` one."""
    whole, name = (
        subprocess.run(
            ["c++filt", *options, symbol], capture_output=True, text=True, check=True
        ).stdout.strip()
        for options in ((), ("--no-params",))
    )
    listed, brackets = whole.partition(name)[2][1:-1], 1
    while brackets:  # the commas inside them separate no parameters
        listed, brackets = re.subn(r"<[^<>]*>|\([^()]*\)", "@", listed)
    name = name.replace("(anonymous namespace)::", "")
    return name if len(
        name
    ) <= _LONGEST_NAME else f"{name.partition('<')[0][-_LONGEST_NAME:]}<...>", listed.split(", ")


def _pointee(kind: str) -> str:
    """The size of a pointer's elements, or else 0, and whether they are const."""
    if not kind.endswith("*"):
        return "0, false"
    dtype = BY_C_NAME.get(kind[:-1].removesuffix(" const").replace("unsigned int", "unsigned"))
    return f"{1 if dtype is None else dtype.itemsize}, {str(kind.endswith(' const*')).lower()}"
