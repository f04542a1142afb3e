"""What a saved run holds of each benchmark, and the figures that follow from it.

A record is the `extra_info` of a benchmark in pytest-benchmark's JSON. Every later release must read
it: add fields with defaults, and raise FORMAT only for a change that an older release would misread.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from cupyengine.lab.bench.results.counts import KernelCounts, totals
from cupyengine.lab.bench.results.saved import Saved

FORMAT = 1
KEY = "cupyengine"
"""Under which a saved run holds what is ours: at its top, and in each `extra_info`."""
LATENCY_BYTES = 100e6
"""A call that needs less time than moving this takes is bound by latency, and gets no share."""

_Amount = Annotated[float, Field(ge=0, le=1e30)]
_Rate = Annotated[float, Field(ge=1, le=1e30)]


class Record(Saved):
    """One benchmark's identity, cost and counts, saved beside the times that pytest-benchmark keeps."""

    format: int = FORMAT
    suite: str
    kind: str
    case: str
    axes: dict[str, bool | int | float | str]
    variant: str
    baseline: str
    device: str
    """The card, or the host for a time that is the host's. Only times of one device are compared."""
    emulated: bool
    """The time is that of kernels run thread by thread on a CPU, and says nothing about a GPU."""
    timing: str
    """`graph` or `eager`, by the device's clock, or `host`."""
    noise: _Amount | None = None
    bytes: Annotated[int, Field(ge=1, le=2**63)] | None = None
    flops: Annotated[int, Field(ge=0, le=2**63)] | None = None
    bandwidth: _Rate | None = None
    flop_rate: _Rate | None = None
    plan_s: _Amount | None = None
    figures: dict[str, float] = {}
    approximate: bool = False
    """The variant gives up accuracy on purpose, so its speed is not that of the same work."""
    sweep: str | None = None
    """The same for all the combinations of one sweep."""
    kernels: list[KernelCounts] = []
    """What one call launches. Only the CPU device counts."""
    uncounted: str | None = None
    """Why some or all of the counts are missing."""
    compilers: str | None = None
    """Which the counts depend on."""

    @property
    def counts(self) -> dict[str, float]:
        return totals(self.kernels, self.bytes)

    @property
    def label(self) -> str:
        return self.variant + " (approximate)" * self.approximate

    @property
    def place(self) -> str:
        return f"{self.device} [emulated]" if self.emulated else self.device

    @property
    def identity(self) -> str:
        return f"{self.device}::{self.case}::{self.variant}"


@dataclass(frozen=True)
class BenchResult:
    """A record with its time. Its place under the roofline follows from the two."""

    record: Record
    median_s: float
    iqr_s: float = 0.0
    speedup: float | None = None

    @property
    def doubt(self) -> float:
        """The share by which the time could move with nothing changed."""
        return max(2 * (self.record.noise or 0), self.iqr_s / self.median_s)

    @property
    def floor_s(self) -> float | None:
        """The least time that the measured ceilings allow."""
        record = self.record
        if not (record.bytes and record.bandwidth):
            return None
        return max(
            record.bytes / record.bandwidth, (record.flops or 0) / record.flop_rate if record.flop_rate else 0
        )

    @property
    def bound(self) -> str | None:
        record, floor = self.record, self.floor_s
        if floor is None or not (record.bytes and record.bandwidth):
            return None
        if floor < LATENCY_BYTES / record.bandwidth and not record.emulated:
            return "latency"
        return "memory" if floor == record.bytes / record.bandwidth else "compute"

    def figures(self) -> dict[str, float]:
        record, floor = self.record, self.floor_s
        derived = {
            "median_s": self.median_s,
            "noise": record.noise,
            "gb_per_s": record.bytes / self.median_s / 1e9 if record.bytes else None,
            "tflop_per_s": record.flops / self.median_s / 1e12 if record.flops else None,
            "roofline_share": floor / self.median_s if floor and self.bound != "latency" else None,
            "plan_s": record.plan_s,
            "speedup": self.speedup,
        }
        return {name: value for name, value in derived.items() if value is not None} | record.figures


def with_speedups(results: Sequence[BenchResult]) -> list[BenchResult]:
    """Of one run, since a speed-up is over the baseline that took turns with it."""
    medians = {(each.record.device, each.record.case, each.record.variant): each.median_s for each in results}
    baselines = [
        medians.get((each.record.device, each.record.case, each.record.baseline)) for each in results
    ]
    return [
        replace(result, speedup=baseline / result.median_s) if baseline else result
        for result, baseline in zip(results, baselines, strict=True)
    ]
