"""What is to be checked, and the outcome of each step. These pass between the command and its worker."""

from dataclasses import dataclass
from pathlib import Path

from cupyengine.device.program.files import ProgramFiles


@dataclass(frozen=True)
class FileCheck:
    files: ProgramFiles
    arguments: tuple[str, ...]
    """For main()."""
    kind: str | None
    reference: Path | None
    timeout: float
    progress: Path | None = None
    """A file in which the running program keeps a line on how far it is."""

    @property
    def name(self) -> str:
        return self.files.paths[0].name

    @property
    def drives_solve(self) -> bool:
        return bool(self.kind or self.reference)


@dataclass(frozen=True)
class FileResult:
    failure: str | None = None
    unfinished: str | None = None
    """How far it came, if its time ran out."""
    wants_arguments: bool = False
    """The failure is likely to be for lack of them."""
    error: float = 0.0
