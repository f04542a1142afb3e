"""What a profile has found: its totals, and its first steps in full."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

MOST_CALLS = 100_000
"""That a trace holds, which then takes about 20 MB. The totals go on to the end of the run."""
OUTSIDE = ("(no operation)", "")
"""The row for launches that no operation made."""


class ProfiledCall(NamedTuple):
    """One call of an operation. Its times are the device's, on the host's clock."""

    kind: str
    variant: str
    launches: int
    least_bytes: int | None
    graphed: bool
    start_s: float
    end_s: float
    own_s: float
    """Less the timestamps' cost. As in `launches`, an operation that this one called is left out."""


@dataclass(eq=False)
class StepRecord:
    decode_only: bool
    sequences: int
    tokens: int
    launches: int = 0
    replayed: bool = False
    calls: list[ProfiledCall] = field(default_factory=list)
    host_spans: list[tuple[str, float, float]] = field(default_factory=list)
    """The phases of the host's work on it, each with its start and end."""


@dataclass
class Row:
    calls: int = 0
    launches: int = 0
    seconds: float = 0.0
    least_bytes: int | None = 0


@dataclass
class Totals:
    """Of the steps of one sort."""

    steps: int = 0
    replays: int = 0
    rows: defaultdict[tuple[str, str], Row] = field(default_factory=lambda: defaultdict(Row))
    """By kind and variant."""

    @property
    def launches(self) -> int:
        return sum(row.launches for row in self.rows.values())

    @property
    def seconds(self) -> float:
        return sum(max(row.seconds, 0) for row in self.rows.values())

    def add(self, step: StepRecord) -> None:
        self.steps += 1
        self.replays += step.replayed
        for call in step.calls:
            row = self.rows[call.kind, call.variant]
            row.calls += 1
            row.launches += call.launches
            row.seconds += call.own_s
            known = row.least_bytes is not None and call.least_bytes is not None
            row.least_bytes = (row.least_bytes or 0) + (call.least_bytes or 0) if known else None
        if outside := step.launches - sum(call.launches for call in step.calls):
            self.rows[OUTSIDE].launches += outside
            self.rows[OUTSIDE].least_bytes = None


@dataclass
class Profile:
    """Owns the figures of one run. It stays the same size however long the run is."""

    device: str
    emulated: bool
    timestamp_s: float
    host_s: dict[str, float]
    """By phase."""
    decode: Totals = field(default_factory=Totals)
    prefill: Totals = field(default_factory=Totals)
    """Of the steps in which some sequence has more than one token."""
    kept: list[StepRecord] = field(default_factory=list)
    _kept_calls: int = 0

    @property
    def steps(self) -> int:
        return self.decode.steps + self.prefill.steps

    def add(self, step: StepRecord) -> None:
        (self.decode if step.decode_only else self.prefill).add(step)
        if self._kept_calls < MOST_CALLS:
            self.kept.append(step)
            self._kept_calls += len(step.calls)
