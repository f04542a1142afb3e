"""Reads a sanitized library with binutils: where its variables are, and the source line of an address."""

import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cupyengine.device.ptx.syntax import Frames
from cupyengine.device.ptx.translate import PLACES_FILE
from cupyengine.device.source.sources import Source

TOOLS = ("addr2line", "nm", "c++filt")

_PLACE = re.compile(r"@\{([0-9a-f,]*)\}")


@dataclass(frozen=True)
class Variable:
    full_name: str
    """With its namespace, or the function that it is in."""
    offset: int
    nbytes: int
    section: str

    @property
    def name(self) -> str:
        return self.full_name.rpartition("::")[2]

    @property
    def thread_local(self) -> bool:
        return self.section.startswith((".tbss", ".tdata"))

    @property
    def is_guard(self) -> bool:
        """The compiler's own record of whether a variable has been constructed."""
        return self.full_name.startswith(("guard variable for", "__tls_guard"))

    @property
    def shared(self) -> bool:
        return self.thread_local and not self.is_guard


def read_variables(library: Path) -> list[Variable]:
    found = []
    for line in _output("nm", "--demangle", "--defined-only", "--format=sysv", str(library)):
        fields = [field.strip() for field in line.rsplit("|", 6)]
        if len(fields) == 7 and fields[3] in ("OBJECT", "TLS") and fields[4]:
            found.append(Variable(fields[0], int(fields[1], 16), int(fields[4], 16), fields[6]))
    return found


class Places:
    """Turns offsets into the library into `file.cu:line`. `translated` has the places of code from PTX."""

    def __init__(self, library: Path, source: Source, translated: Sequence[Frames] = ()) -> None:
        self._translated = translated
        self._library = library
        self._source = source

    def of(self, offsets: Iterable[int]) -> dict[int, str]:
        """The innermost line of the source, and a line of its main file that leads there. Or nothing."""
        files = {str(path): path.name for path, _, _ in self._source.lines()}
        chains: dict[int, list[str]] = {}
        chain: list[str] = []
        addresses = [hex(offset) for offset in offsets]
        for line in (
            _output("addr2line", "-a", "-i", "-e", str(self._library), *addresses) if addresses else ()
        ):
            if line.startswith("0x"):
                chain = chains[int(line, 16)] = []
            elif match := re.match(r"(.*):([1-9]\d*)", line):
                chain += (
                    f"{files[file]}:{at}"
                    for file, at in self._frames(match[1], int(match[2]))
                    if file in files
                )
        return {offset: self._describe(chain) for offset, chain in chains.items() if chain}

    def _frames(self, file: str, line: int) -> Frames:
        return (
            self._translated[line - 1]
            if file.endswith(PLACES_FILE) and line <= len(self._translated)
            else ((file, line),)
        )

    def _describe(self, chain: list[str]) -> str:
        own = [line for line in chain if line.startswith(f"{self._source.path.name}:")]
        caller = own[0] if own and own[0] != chain[0] else chain[-1]
        return chain[0] if caller == chain[0] else f"{chain[0]} (from {caller})"

    def spell(self, finding: str) -> str:
        """Fills in each `@{offset,...}` with the first of its offsets that is in the user's code."""

        def offsets(match: re.Match[str]) -> list[int]:
            return [int(offset, 16) for offset in match[1].split(",") if offset]

        def place(match: re.Match[str]) -> str:
            return next((known[at] for at in offsets(match) if at in known), self._source.path.name)

        known = self.of(offset for match in _PLACE.finditer(finding) for offset in offsets(match))
        for path in {path for path, _, _ in self._source.lines()}:
            finding = finding.replace(str(path), path.name)
        return _PLACE.sub(place, finding)


def _output(*command: str) -> list[str]:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    return result.stdout.splitlines()
