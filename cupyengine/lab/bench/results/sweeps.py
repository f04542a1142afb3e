"""Marks the best combination of each `sweep`, case by case."""

import operator
from collections.abc import Sequence

from cupyengine.lab.bench.results.record import BenchResult

BEST, AS_GOOD = "best", "within noise"
_RANKED_BY = ("spill_bytes", "moved_bytes", "requested_bytes", "bank_conflicts")


def best_by_time(results: Sequence[BenchResult]) -> dict[str, str]:
    """Marks by identity: the lowest median, and those that the timing cannot tell from it."""
    marks = {}
    for sweep in _sweeps(results):
        best, *others = sorted(sweep, key=lambda result: result.median_s)
        marks[best.record.identity] = BEST
        for other in others:
            if other.median_s / best.median_s - 1 <= max(best.doubt, other.doubt):
                marks[other.record.identity] = AS_GOOD
    return marks


def best_by_counts(results: Sequence[BenchResult]) -> dict[str, str]:
    """
    The Pareto front: those that no other beats on one count and matches on the rest. Which count matters
    most cannot be known without a GPU. If that leaves them all, none is marked.
    """
    marks: dict[str, str] = {}
    for sweep in _sweeps([result for result in results if result.record.kernels]):
        costs = {
            each.record.identity: [each.record.counts.get(name, 0) for name in _RANKED_BY] for each in sweep
        }
        front = [
            identity
            for identity, own in costs.items()
            if not any(other != own and all(map(operator.le, other, own)) for other in costs.values())
        ]
        marks |= dict.fromkeys(front if len(front) < len(sweep) else (), BEST)
    return marks


def _sweeps(results: Sequence[BenchResult]) -> list[list[BenchResult]]:
    sweeps: dict[tuple[str, str, str], list[BenchResult]] = {}
    for result in results:
        if (record := result.record).sweep:
            sweeps.setdefault((record.device, record.case, record.sweep), []).append(result)
    return [sweep for sweep in sweeps.values() if len(sweep) > 1]
