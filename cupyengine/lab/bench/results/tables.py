"""Results as rows of text, for the terminal and the report alike."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from cupyengine.lab.bench.results.counts import COSTS, COUNTS
from cupyengine.lab.bench.results.figures import FIGURES, formatter, heading
from cupyengine.lab.bench.results.record import BenchResult, Record
from cupyengine.lab.bench.results.sweeps import best_by_counts, best_by_time
from cupyengine.lab.formatting import EMULATED, aligned, number

Table: TypeAlias = tuple[list[str], list[list[str]]]
Earlier: TypeAlias = Mapping[str, BenchResult]
"""Saved results, by identity."""

LEGEND = (
    "roofline: share of the measured ceiling that binds; a call bound by latency gets none. "
    "noise: the gap between two timings of one variant. eager: not in a graph, so launches count."
)
COUNTS_LEGEND = (
    "Counts are of one call, and are not timings. moved: bytes that thread blocks read and write, in 32-byte "
    "sectors. requested: the same for each warp's access, as if there were no cache. "
    "coalescing: the share of those that is used. registers: for each thread, by NVRTC."
)


def by_suite(results: Collection[BenchResult]) -> dict[tuple[str, str], list[BenchResult]]:
    """By suite and device, in the order that they ran. A baseline that suites share is shown in each."""
    measured = {(each.record.device, each.record.case, each.record.variant): each for each in results}
    suites: dict[tuple[str, str], dict[str, BenchResult]] = {}
    for result in results:
        record = result.record
        found = suites.setdefault((record.suite, record.place), {})
        shared = measured.get((record.device, record.case, record.baseline))
        if shared and shared.record.suite != record.suite:
            as_ours = shared.record.model_copy(update={"baseline": record.baseline, "sweep": None})
            found.setdefault(as_ours.identity, replace(shared, record=as_ours, speedup=1))
        found[record.identity] = result
    return {where: list(found.values()) for where, found in suites.items()}


def count_table(results: Sequence[BenchResult], earlier: Earlier) -> Table:
    """As `time_table`. A count that has changed since the saved run says by how much."""
    counts = [result.record.counts for result in results]
    names = count_names(counts)
    rows = []
    for result, values in zip(results, counts, strict=True):
        saved = earlier.get(result.record.identity)
        before = saved.record.counts if saved else {}
        cells = [
            formatter(name)(values[name]) + _change(name, values[name], before) if name in values else ""
            for name in names
        ]
        rows.append([result.record.label, *cells])
    return _with_marks(["variant", *map(heading, names)], rows, results, best_by_counts(results))


def count_names(counts: Sequence[Mapping[str, float]]) -> list[str]:
    """The columns for these. Few kernels use constant memory, so it has one only where it costs."""
    names = [name for name in COUNTS if any(name in each for each in counts)]
    return [name for name in names if name != "constant_replays" or any(each.get(name) for each in counts)]


def _change(name: str, count: float, before: Mapping[str, float]) -> str:
    if name not in COSTS or before.get(name, count) == count:
        return ""
    return f" ({count / before[name] - 1:+.1%})" if before[name] else " (was 0)"


def _with_marks(
    header: list[str], rows: list[list[str]], results: Sequence[BenchResult], marks: Mapping[str, str]
) -> Table:
    if not marks:
        return header, rows
    cells = [marks.get(result.record.identity, "") for result in results]
    return [*header, "sweep"], [[*row, cell] for row, cell in zip(rows, cells, strict=True)]


def uncounted(results: Sequence[BenchResult]) -> list[str]:
    """Why counts are missing, a line for each reason."""
    variants: dict[str, dict[str, None]] = {}
    for record in (result.record for result in results):
        if record.uncounted:
            variants.setdefault(record.uncounted, {})[record.variant] = None
    return [f"Counts are missing for {', '.join(names)}: {why}." for why, names in variants.items()]


def other_compilers(pairs: Iterable[tuple[Record, Record]]) -> list[str]:
    """Of records now and as saved: a warning where a change in the counts may not be the kernel's."""
    compilers = {
        (now.compilers, before.compilers): None for now, before in pairs if now.kernels and before.kernels
    }
    return [
        f"The counts come from {now}, and the saved ones from {before}."
        for now, before in compilers
        if now != before
    ]


def time_table(results: Sequence[BenchResult], earlier: Earlier) -> Table:
    """A header, and a row for each result that starts with its variant."""
    figures = [result.figures() for result in results]
    present = {name: None for each in figures for name in each}
    if any(result.bound for result in results):
        present["roofline_share"] = None
    names = [name for name in FIGURES if name in present] + [name for name in present if name not in FIGURES]
    compared = any(result.record.identity in earlier for result in results)
    rows = []
    for result, values in zip(results, figures, strict=True):
        cells = {name: formatter(name)(values[name]) if name in values else "" for name in names}
        if result.bound:
            cells["roofline_share"] = f"{cells['roofline_share']} {result.bound}".strip()
        if result.record.variant == result.record.baseline and "speedup" in cells:
            cells["speedup"] = "baseline"
        before = earlier.get(result.record.identity)
        change = [f"{result.median_s / before.median_s - 1:+.1%}" if before else ""] * compared
        label = result.record.label + " (eager)" * (result.record.timing == "eager")
        rows.append([label, *cells.values(), *change])
    header = ["variant", *map(heading, names), *["time vs saved"] * compared]
    return _with_marks(header, rows, results, best_by_time(results))


def ceilings(results: Sequence[BenchResult]) -> str:
    records = [result.record for result in results]
    copies = {f"copy {number(record.bandwidth / 1e9)} GB/s" for record in records if record.bandwidth}
    gemms = {
        f"{record.axes.get('dtype')} GEMM {number(record.flop_rate / 1e12)} TFLOP/s"
        for record in records
        if record.flop_rate
    }
    return f"Measured ceilings: {', '.join(sorted(copies) + sorted(gemms))}." if copies else ""


def summary_lines(results: Sequence[BenchResult], earlier: Earlier) -> list[str]:
    """For a terminal: each suite's counts, if it has any, and then its times."""
    lines: list[str] = []
    for (suite, place), found in by_suite(results).items():
        if counted := [result for result in found if result.record.counts]:
            lines += ["", f"{suite}: counts", *_by_case(count_table(counted, earlier), counted)]
        lines += [*uncounted(found), "", f"{suite} on {place}", *filter(None, [ceilings(found)])]
        lines += _by_case(time_table(found, earlier), found)
    return [
        *lines,
        "",
        *[COUNTS_LEGEND] * any(result.record.counts for result in results),
        *[LEGEND] * any(result.bound for result in results),
        *[f"[emulated]: {EMULATED}"] * any(result.record.emulated for result in results),
    ]


def _by_case(table: Table, results: Sequence[BenchResult]) -> list[str]:
    """With the variants of a case under its id."""
    header, *rows = aligned([table[0], *table[1]])
    lines, case = [f"  {header}"], None
    for result, row in zip(results, rows, strict=True):
        if result.record.case != case:
            lines.append(case := result.record.case)
        lines.append(f"  {row}")
    return lines
