"""What is to be checked, and the outcome of each part. These pass between the command and its worker."""

import shlex
from dataclasses import dataclass, field

from cupyengine.device.base import FrontEnds
from cupyengine.device.sanitizer.watch import TIMEOUT, WHOLE_RUN

SAVED = "saved"
"""The id of the case that `PluginCheck.case` holds."""

_LEAST_PATIENCE = 120.0  # a first call also starts Python and compiles


@dataclass(frozen=True)
class PluginCheck:
    files: tuple[str, ...] = ()
    """Plugin files. With none, every variant is checked."""
    only: str = ""
    """`KIND`, `KIND/NAME` or `KIND/NAME/CASE`."""
    device: str = "auto"
    timeout: float = TIMEOUT
    model: str | None = None
    sets: tuple[str, ...] = ()
    """The model's other options, each as `KEY=VALUE`."""
    case: str | None = None
    """The file of a saved call, which then is the only case."""
    compiler: str = "auto"

    def repeat(self, check: "Check") -> str:
        """The command that runs one check again."""
        words = ["cupyengine", "check", *self.files, "--only", str(check).removesuffix(f"/{SAVED}")]
        words += ["--case", self.case] if self.case else []
        words += ["--model", self.model] if self.model else []
        words += [word for each in self.sets for word in ("--set", each)]
        words += ["--device", self.device] if self.device != "auto" else []
        words += ["--compiler", self.compiler] if self.compiler != "auto" else []
        return shlex.join(words + (["--timeout", f"{self.timeout:g}"] if self.timeout != TIMEOUT else []))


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
    shaped: tuple[str, ...] = ()
    """The cases among them that have the shapes of the job's model."""
    in_model: bool = False
    """Whether that model has its kind of operation."""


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
    front_ends: FrontEnds = field(default_factory=FrontEnds)
    """Of all that its process has compiled so far."""


@dataclass
class LayerErrors:
    calls: int = 0
    failed: int = 0
    worst: dict[str, float] = field(default_factory=dict)
    """The worst relative error, in `prefill` and in `decode`."""


@dataclass
class CallFailure:
    where: str
    spec: str
    problem: str
    saved: str | None = None
    """The file that holds the call."""


@dataclass
class RealCalls:
    """How a variant's calls in a model compared with the reference."""

    layers: dict[str, LayerErrors] = field(default_factory=dict)
    failure: CallFailure | None = None
    """The first."""


def patience(timeout: float) -> float:
    """Seconds on the clock after which a worker is ended. Its own limits, on processor time, come first."""
    return max(2 * WHOLE_RUN * timeout, _LEAST_PATIENCE)
