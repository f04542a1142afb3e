"""Steers pytest-benchmark's `--benchmark-compare`, which knows nothing of devices or of counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cupyengine.errors import InputError, OptionError, unknown
from cupyengine.lab.bench.results.counts import COSTS
from cupyengine.lab.bench.results.record import KEY, BenchResult, Record
from cupyengine.lab.bench.results.tables import other_compilers
from cupyengine.lab.formatting import number, seconds

COUNTS_FAIL = "--bench-counts-fail"


@dataclass(frozen=True)
class CountCheck:
    """One `--bench-counts-fail`: these counts may rise by no more than `percent`."""

    counts: tuple[str, ...]
    percent: float
    text: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(?:(\w+):)?(\d+(?:\.\d+)?)%", text)):
            raise InputError(f"{COUNTS_FAIL} takes a rise such as 5% or registers:0%, not {text!r}")
        if match[1] and match[1] not in COSTS:
            raise InputError(f"{COUNTS_FAIL}: {unknown('count', match[1], COSTS)}")
        return cls((match[1],) if match[1] else COSTS, float(match[2]), text)


class Comparison:
    """Owns the choice of the saved run, and the verdict on this run against it."""

    def __init__(self, session: Any, identities: set[str], count_checks: Sequence[CountCheck]) -> None:
        """With no run named, takes the newest that has any of these benchmarks, and so this device."""
        self._session = session
        self._count_checks = count_checks
        self._time_checks, session.compare_fail = session.compare_fail or [], None
        if session.compare is True:
            session.compared_mapping = {}
            for path, saved in session.storage.load():
                by_name = {benchmark["fullname"]: benchmark for benchmark in saved["benchmarks"]}
                if not identities.isdisjoint(by_name):
                    session.compared_mapping = {path: by_name}
        self.earlier = {
            name: _saved_result(path, benchmark)
            for path, saved in session.compared_mapping.items()
            for name, benchmark in saved.items()
            if name in identities
        }
        """The saved results, by identity."""

    def results(self) -> list[BenchResult]:
        """Of this run."""
        ours = [each for each in self._session.benchmarks if each and KEY in each.extra_info]
        return [BenchResult(Record(**each.extra_info[KEY]), each["median"], each["iqr"]) for each in ours]

    def notes(self) -> list[str]:
        if not self._session.compare:
            return []
        if not (pairs := self._pairs()):
            return [
                "No saved run has these benchmarks on this device, so nothing was compared. "
                "Save one with --benchmark-autosave."
            ]
        paths = ", ".join(dict.fromkeys(str(path) for path, _, _ in pairs))
        count = len({now.fullname for _, now, _ in pairs})
        compared = f"Compared {count} of {len(self._session.benchmarks)} benchmarks with {paths}."
        return [compared, *other_compilers(self._records())]

    def failures(self) -> list[str]:
        """What `--bench-counts-fail` and `--benchmark-compare-fail` object to."""
        by_counts = [line for check in self._count_checks for line in self._count_failures(check)]
        return [*dict.fromkeys(by_counts), *self._time_failures()]

    def _count_failures(self, check: CountCheck) -> list[str]:
        """A count that was saved and cannot be had now fails too, or moving work to a library would pass."""
        failures, compared = [], False
        for now, before in self._records():
            counts, benchmark = now.counts, f"{now.case}-{now.variant}"
            saved = {name: count for name, count in before.counts.items() if name in check.counts}
            compared |= bool(saved)
            if gone := [name for name in saved if name not in counts]:
                why = now.uncounted or "it launches no kernel"
                failures.append(f"Counts cannot be compared: {benchmark} has no {gone[0]} now, since {why}")
            failures += [
                f"Counts have regressed: {benchmark}: {name} {number(counts[name])}, up from {number(count)}"
                for name, count in saved.items()
                if 100 * (counts.get(name, 0) - count) > count * check.percent
            ]
        if compared:
            return failures
        return [
            f"{COUNTS_FAIL}={check.text} compared nothing: it needs --benchmark-compare and a saved run "
            "with such counts, which kernels get on the CPU device."
        ]

    def _time_failures(self) -> list[str]:
        pairs = self._pairs()
        if self._time_checks and not pairs:
            return [
                "--benchmark-compare-fail compared nothing: it needs --benchmark-compare and a saved run."
            ]
        return [
            f"Performance has regressed: {now.param or now.name}: {check.field} "
            f"{seconds(now[check.field])}, up from {seconds(before[check.field])}"
            for _, now, before in pairs
            for check in self._time_checks
            if check.fails(now, before)
        ]

    def _records(self) -> list[tuple[Record, Record]]:
        """Of our benchmarks: as they are now, and as they were saved."""
        records = [result.record for result in self.results()]
        return [(now, self.earlier[now.identity].record) for now in records if now.identity in self.earlier]

    def _pairs(self) -> list[tuple[object, Any, dict[str, float]]]:
        """Of all benchmarks, the user's own included: the saved file, the result now, and the saved times."""
        return [
            (path, now, saved[now.fullname]["stats"])
            for path, saved in self._session.compared_mapping.items()
            for now in self._session.benchmarks
            if now and now.fullname in saved
        ]


def _saved_result(path: object, benchmark: dict[str, Any]) -> BenchResult:
    try:
        return BenchResult(Record(**benchmark["extra_info"][KEY]), benchmark["stats"]["median"])
    except (OptionError, KeyError, TypeError) as error:
        raise InputError(f"the saved run {path} is damaged, at {benchmark['fullname']}: {error}") from None
