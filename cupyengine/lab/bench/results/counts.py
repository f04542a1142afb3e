"""What a kernel's counts add up to, as the figures of a benchmark. None of them is a timing."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from cupyengine.lab.bench.results.saved import Saved

_Count = Annotated[int, Field(ge=0, le=2**63)]

COSTS = (
    "launches",
    "moved_bytes",
    "requested_bytes",
    "bank_conflicts",
    "constant_replays",
    "registers",
    "spill_bytes",
)
"""The counts of which less is better, so that a rise in one is a regression."""
COUNTS = (*COSTS[:2], "moved_over_least", COSTS[2], "coalescing", *COSTS[3:])
"""All of them, in a table's order."""


class KernelCounts(Saved):
    """Of one kernel, summed over its launches in one call. The sanitizer's `Counts` defines them."""

    name: str
    launches: _Count
    moved_bytes: _Count
    requested_bytes: _Count
    used_bytes: _Count
    bank_conflicts: _Count
    constant_replays: _Count
    registers: _Count | None = None
    """For each thread, by NVRTC, on the card that is emulated."""
    spill_bytes: _Count | None = None


def totals(kernels: Sequence[KernelCounts], least_bytes: int | None = None) -> dict[str, float]:
    """Sums, but for the registers, which are those of the kernel that takes most."""
    if not kernels:
        return {}
    found: dict[str, float] = {}
    for name in COSTS:
        values = [getattr(kernel, name) for kernel in kernels]
        if None not in values:
            found[name] = max(values) if name == "registers" else sum(values)
    if least_bytes:
        found["moved_over_least"] = found["moved_bytes"] / least_bytes
    if found["requested_bytes"]:
        found["coalescing"] = sum(kernel.used_bytes for kernel in kernels) / found["requested_bytes"]
    return {name: found[name] for name in COUNTS if name in found}
