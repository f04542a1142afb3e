"""Steers pytest-benchmark's `--benchmark-compare`, which knows nothing of devices."""

from typing import Any

from cupyengine.lab.bench.results.tables import seconds


class Comparison:
    def __init__(self, session: Any, identities: set[str]) -> None:
        """With no run named, takes the newest that has any of these benchmarks, and so this device."""
        self._session = session
        self._checks, session.compare_fail = session.compare_fail or [], None
        if session.compare is True:
            session.compared_mapping = {}
            for path, saved in session.storage.load():
                by_name = {benchmark["fullname"]: benchmark for benchmark in saved["benchmarks"]}
                if not identities.isdisjoint(by_name):
                    session.compared_mapping = {path: by_name}

    def medians(self) -> dict[str, float]:
        """Of the saved benchmarks, by identity."""
        saved = self._session.compared_mapping.values()
        return {name: benchmark["stats"]["median"] for run in saved for name, benchmark in run.items()}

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
        return [f"Compared {count} of {len(self._session.benchmarks)} benchmarks with {paths}."]

    def failures(self) -> list[str]:
        """What `--benchmark-compare-fail` objects to."""
        pairs = self._pairs()
        if self._checks and not pairs:
            return [
                "--benchmark-compare-fail compared nothing: it needs --benchmark-compare and a saved run."
            ]
        return [
            f"Performance has regressed: {now.param or now.name}: {check.field} "
            f"{seconds(now[check.field])}, up from {seconds(before[check.field])}"
            for _, now, before in pairs
            for check in self._checks
            if check.fails(now, before)
        ]

    def _pairs(self) -> list[tuple[object, Any, dict[str, float]]]:
        return [
            (path, now, saved[now.fullname]["stats"])
            for path, saved in self._session.compared_mapping.items()
            for now in self._session.benchmarks
            if now and now.fullname in saved
        ]
