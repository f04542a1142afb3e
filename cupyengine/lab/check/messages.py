"""What is to be checked, and the outcome of each part. These pass between the command and its worker."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from cupyengine.device.sanitizer.watch import TIMEOUT, WHOLE_RUN

_LEAST_PATIENCE = 120.0  # a first call also starts Python and compiles


@dataclass(frozen=True)
class PluginCheck:
    files: tuple[str, ...] = ()
    """Plugin files. With none, every variant is checked."""
    only: str = ""
    """`KIND`, `KIND/NAME` or `KIND/NAME/CASE`."""
    device: str = "auto"
    timeout: float = TIMEOUT

    def repeat(self, check: "Check") -> str:
        """The command that runs one check again."""
        words = ["cupyengine", "check", *self.files, "--only", str(check)]
        words += ["--device", self.device] if self.device != "auto" else []
        return shlex.join(words + (["--timeout", f"{self.timeout:g}"] if self.timeout != TIMEOUT else []))


@dataclass(frozen=True)
class FileCheck:
    path: Path
    kind: str | None
    reference: Path | None
    timeout: float

    @property
    def drives_solve(self) -> bool:
        return bool(self.kind or self.reference)


@dataclass(frozen=True)
class Check:
    """One variant on one case."""

    kind: str
    name: str
    case: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}/{self.case}"


@dataclass(frozen=True)
class CheckedVariant:
    kind: str
    name: str
    origin: str
    approximate: bool
    checks: list[Check]
    """Smallest first."""


@dataclass
class CheckOutcome:
    failure: str | None = None
    ran: bool = False
    skips: list[str] = field(default_factory=list)
    """Why a device left it out."""
    needs_gpu: bool = False
    errors: dict[str, float] = field(default_factory=dict)
    """The worst relative error, by dtype."""
    calls: int = 0
    """Of an allocator."""


def patience(timeout: float) -> float:
    """Seconds on the clock after which a worker is ended. Its own limits, on processor time, come first."""
    return max(2 * WHOLE_RUN * timeout, _LEAST_PATIENCE)
