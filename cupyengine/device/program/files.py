"""What a program is made of, and what building it gives."""

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.source.signature import defines_function
from cupyengine.device.source.sources import Source, load_program
from cupyengine.paths import cache_dir

Result = TypeVar("Result")

_NO_HEADER = re.compile(r"fatal error: (?:(\S+): No such file|'(\S+)' file not found)")


@dataclass(frozen=True)
class ProgramFiles:
    """Each path is a translation unit. The program goes by the name of the first."""

    paths: tuple[Path, ...]
    include_dirs: tuple[Path, ...] = ()
    compiler: str = "auto"
    """host, nvidia, or auto: the host's where it can, and nvcc where it must."""

    @functools.cached_property
    def units(self) -> list[Source]:
        return [load_program(path, self.include_dirs) for path in self.paths]

    @functools.cached_property
    def source(self) -> Source:
        """All units as one text, to be searched and not compiled."""
        return Source(self.paths[0], "".join(unit.text for unit in self.units), {})

    def home_of(self, entry: str | None) -> int:
        """The index of the unit that defines it."""
        return next((at for at, unit in enumerate(self.units) if entry and defines_function(unit, entry)), 0)


def entry_code(entry: str | None) -> str:
    """Defines `emu_entry(arguments)`, at the end of the unit that has the entry. It needs `entry.h`."""
    call = f"emu::call({entry}, emu_arguments)" if entry else ""
    body = f"exit({call})" if entry == "main" else call
    return f'extern "C" void emu_entry(const char* emu_arguments) {{ {body}; }}'


def without_absent_headers(compile_with: Callable[[Sequence[str]], Result], absent: list[str]) -> Result:
    """
    Compiles with an empty file in place of each header that is not found, so that one that is never used
    blocks nothing. `compile_with` takes further options. The headers' names are added to `absent`.
    """
    while True:
        try:
            return compile_with([f"-I{_stand_in(name)}" for name in absent])
        except CompileError as error:
            name = match[1] or match[2] if (match := _NO_HEADER.search(error.log)) else ""
            if not name or name in absent:
                raise
            absent.append(name)


def _stand_in(header: str) -> Path:
    """A folder that holds nothing but this header. A `using` of NVIDIA's namespaces is no use of them."""
    folder = cache_dir() / "absent" / hashlib.sha256(header.encode()).hexdigest()[:16]
    if not (path := (folder / header).resolve()).exists() and path.is_relative_to(folder.resolve()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("namespace cooperative_groups {} namespace nvcuda { namespace wmma {} }\n")
    return folder
