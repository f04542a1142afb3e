"""What a kind of suite provides: its axes, its variants, and a way to measure them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from cupyengine.device import Device
from cupyengine.lab.bench.kinds.sanitized import SanitizedRuns
from cupyengine.lab.bench.suites.axes import Axes
from cupyengine.lab.bench.timing.roofline import Roofline
from cupyengine.lab.bench.timing.rounds import TimeBudget
from cupyengine.registry.discovery import Registry


@dataclass(frozen=True)
class Bench:
    """What all the measurements of a run share."""

    device: Device
    roofline: Roofline
    budget: TimeBudget
    counting: bool
    """Whether kernels get their counts, as well as their times."""


@dataclass(frozen=True)
class VariantUnderTest:
    """A variant, with its options."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    sweep: str | None = field(default=None, compare=False)
    """What it has in common with the other combinations of its sweep, such as `mine+warps:*`."""

    @property
    def wanted(self) -> dict[str, Any]:
        """As a config would ask for it."""
        return {"name": self.name, **self.options}

    @property
    def label(self) -> str:
        parts = (f"{key}:{_text(value)}" for key, value in sorted(self.options.items()))
        return "+".join((self.name, *parts))


@dataclass(frozen=True)
class Measured:
    samples: list[float]
    """Seconds per call, a round each."""
    details: dict[str, Any]
    """Fields of a `Record`."""


@dataclass(frozen=True)
class Skipped:
    """The variant does not take this case."""

    reason: str


@dataclass(frozen=True)
class Refused:
    """The variant is wrong, and gets no time."""

    reason: str


BenchOutcome: TypeAlias = Measured | Skipped | Refused
"""What came of one variant on one case."""


class NotApplicable(Exception):
    """Raised by what finds out only as it starts that it does not take a case."""


class SuiteKind(ABC):
    """Measures the cases of one kind of suite. Owns the suite's plugins, and its sanitizer process."""

    axes: type[Axes]
    runs_kernels = True
    """If not, its times are real on the CPU device too."""
    uses_device = True
    together = True
    """Whether the variants of a case are measured at once, in turns. Engines would not fit in memory."""

    def __init__(self, kind: str, plugins: Sequence[str]) -> None:
        self.kind = kind
        self.plugins = list(plugins)
        self.registry = Registry(plugins)
        self.sanitized = SanitizedRuns(plugins, self.registry)

    @abstractmethod
    def names(self) -> list[str]:
        """What `all` stands for."""

    @abstractmethod
    def validate(self, tested: VariantUnderTest) -> None:
        """Raises InputError for an unknown name or option."""

    def default(self, device: Device, axes: Any) -> str:
        """What `auto` stands for."""
        return self.names()[0]

    @abstractmethod
    def measure(
        self, bench: Bench, axes: Any, variants: Sequence[VariantUnderTest]
    ) -> dict[str, BenchOutcome]:
        """Checks, then times. The outcomes are by label."""


def _text(value: Any) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    )
