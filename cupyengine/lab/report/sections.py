"""What a report says, section by section."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cupyengine.errors import InputError, unknown
from cupyengine.lab.bench.results import tables
from cupyengine.lab.bench.results.record import BenchResult
from cupyengine.lab.report import charts
from cupyengine.lab.report.charts import Chart
from cupyengine.lab.report.inputs import Point, SavedRun, StatsFile

LEAST_CHANGE = 0.05
"""A change is listed when it is above both this and the doubt in either time."""
MAX_CHARTS = 200

_CAVEATS = {
    "cpu": ("[emulated]", tables.EMULATED),
    "simulated": ("[simulated]", "No model ran: these times and rates are simulated, not measured."),
}
_STATS_PLOTS = (
    "output_tokens_per_s",
    "ttft_s.p50",
    "tpot_s.p50",
    "hit_rate",
    "mean_batch",
    "kv.token_states",
)
_STATS_COLUMNS = (
    "requests",
    "rejected",
    *_STATS_PLOTS,
    "ttft_s.p99",
    "tpot_s.p99",
    "preemptions",
    "elapsed_s",
)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int


@dataclass(frozen=True)
class Section:
    title: str
    notes: list[str]
    table: Table | None = None
    charts: list[Chart] = field(default_factory=list)


def sections(
    runs: Sequence[SavedRun], stats: Sequence[StatsFile], x: str | None, ys: Sequence[str]
) -> list[Section]:
    """Each benchmark is shown as the newest run that has it measured it."""
    newest: dict[str, BenchResult] = {}
    earlier: dict[str, BenchResult] = {}
    for result in (result for run in runs for result in run.results):
        if (identity := result.record.identity) in newest:
            earlier[identity] = newest[identity]
        newest[identity] = result
    several = len(stats) > 1
    rows = [
        Point(({"file": file.name} if several else {}) | row.axes, row.figures)
        for file in stats
        for row in file.points
    ]
    _require_known([*map(charts.point_of, newest.values()), *rows], x, ys)

    found = [_runs(runs), *_changes(newest, earlier, len(runs)), *_refusals(runs)] if runs else []
    medians = {identity: result.median_s for identity, result in earlier.items()}
    found += [
        _suite(*where, results, medians, x, ys) for where, results in tables.by_suite(newest.values()).items()
    ]
    found += [_stats(stats, rows, x, ys)] if stats else []
    if (count := sum(len(section.charts) for section in found)) > MAX_CHARTS:
        raise InputError(
            f"the report would have {count:,} plots, and the limit is {MAX_CHARTS}; choose with --x and --y"
        )
    if (x or ys) and not count:
        raise InputError(
            f"no result has {' or '.join(ys) or 'a figure'} to plot against {x or 'an axis that varies'}"
        )
    return found


def _require_known(points: Sequence[Point], x: str | None, ys: Sequence[str]) -> None:
    axes, figures = {name for p in points for name in p.axes}, {name for p in points for name in p.figures}
    if x is not None and x not in axes:
        raise InputError(f"--x: {unknown('axis', x, axes)}")
    if wrong := [y for y in ys if y not in figures]:
        raise InputError(f"--y: {unknown('figure', wrong[0], figures)}")


def _runs(runs: Sequence[SavedRun]) -> Section:
    rows = []
    for run in runs:
        places = {
            result.record.place: None for result in run.results if not result.record.device.startswith("host")
        }
        date = run.date[:16].replace("T", " ")
        rows.append([run.name, date, run.commit, "; ".join(places), run.host, f"{len(run.results):,}"])
    header = ["file", "date (UTC)", "commit", "device", "host", "benchmarks"]
    return Section("Runs", [], Table(header, rows, 5))


def _changes(newest: dict[str, BenchResult], earlier: dict[str, BenchResult], runs: int) -> list[Section]:
    if runs < 2:
        return []
    title, changes = "Regressions and improvements", []
    if not earlier:
        return [Section(title, ["No two runs have a benchmark on the same device, so none is compared."])]
    for identity, before in earlier.items():
        now = newest[identity]
        change = now.median_s / before.median_s - 1
        if abs(change) > max(LEAST_CHANGE, before.doubt, now.doubt):
            names = [
                "slower" if change > 0 else "faster",
                now.record.case,
                now.record.variant,
                now.record.place,
            ]
            times = [tables.seconds(before.median_s), tables.seconds(now.median_s), f"{change:+.1%}"]
            changes.append((change, names + times))
    slower = sum(change > 0 for change, _ in changes)
    note = (
        f"Of {len(earlier):,} benchmarks timed before on the same device, {slower:,} got slower and "
        f"{len(changes) - slower:,} faster, by more than {LEAST_CHANGE:.0%} "
        "and more than the timings' own scatter."
    )
    header = ["", "case", "variant", "device", "before", "now", "change"]
    rows = [row for _, row in sorted(changes, reverse=True)]
    return [Section(title, [note], Table(header, rows, 4) if rows else None)]


def _refusals(runs: Sequence[SavedRun]) -> list[Section]:
    rows = [[run.name, name, reason] for run in runs for name, reason in run.refused.items()]
    table = Table(["file", "benchmark", "reason"], rows, 3)
    return [Section("Refused", ["These failed their check, and have no time."], table)] if rows else []


def _suite(
    suite: str,
    place: str,
    results: list[BenchResult],
    earlier: dict[str, float],
    x: str | None,
    ys: Sequence[str],
) -> Section:
    emulated, points = results[0].record.emulated, [charts.point_of(result) for result in results]
    title = f"{suite} [emulated]" if emulated else f"{suite} on {place}"  # an exported plot stands alone
    plots: list[Chart | None] = []
    if x:
        for y in ys or ["median_s"]:
            swept = charts.along(title, points, x, y)
            plots += swept if swept else [charts.against(title, points, x, y)]
    elif ys:
        plots = [charts.by_case(title, results, y) for y in ys]
    else:
        sweeps = (charts.along(title, points, axis, "median_s") for axis in ("length", "context", "batch"))
        plots = [charts.roofline(title, results), *next(filter(None, sweeps), [])[:6]]
        if len({result.record.variant for result in results}) > 1:
            plots.append(charts.by_case(f"{title}, over {results[0].record.baseline}", results, "speedup"))
        plots.append(charts.by_case(title, results, "output_tokens_per_s"))

    header, rows = tables.table(results, earlier)
    cases = [result.record.case for result in results]
    rows = [
        [case * (at == 0 or case != cases[at - 1]), *row]
        for at, (case, row) in enumerate(zip(cases, rows, strict=True))
    ]
    notes = [tables.EMULATED * emulated, tables.ceilings(results)]
    table = Table(["case", *header], rows, 2)
    order = tuple(result.record.variant for result in results)
    drawn = [replace(chart, order=order) for chart in plots if chart]
    return Section(f"{suite} on {place}", list(filter(None, notes)), table, drawn)


def _stats(files: Sequence[StatsFile], points: list[Point], x: str | None, ys: Sequence[str]) -> Section:
    axes = charts.telling(points, [x] if x else [])
    x = x or next((axis for axis in axes if all(charts.is_number(p.axes.get(axis)) for p in points)), None)
    x = x or next(iter(axes), None)
    devices = {"cpu" if point.axes.get("emulated") else point.axes.get("device") for point in points}
    caveats = dict(caveat for device, caveat in _CAVEATS.items() if device in devices)
    names = ", ".join(file.name for file in files)
    figures = ys or [name for name in _STATS_PLOTS if any(point.figures.get(name) for point in points)]
    plots = [charts.against(" ".join((names, *caveats)), points, x, y) for y in figures] if x else []

    shown = charts.varying(points) or [axis for axis in ("model", "device") if axis in points[0].axes]
    columns = [
        name for name in dict.fromkeys((*ys, *_STATS_COLUMNS)) if any(name in p.figures for p in points)
    ]
    rows = [
        ["" if point.axes.get(axis) is None else str(point.axes[axis]) for axis in shown]
        + [tables.formatter(name)(point.figures[name]) if name in point.figures else "" for name in columns]
        for point in points
    ]
    table = Table([*shown, *map(tables.heading, columns)], rows, len(shown))
    return Section(f"Runs in {names}", list(caveats.values()), table, list(filter(None, plots)))
