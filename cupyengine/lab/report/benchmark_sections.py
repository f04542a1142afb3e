"""What a report says of saved benchmark runs: the kernels' counts first, and then the times."""

from collections.abc import Sequence
from dataclasses import replace

from cupyengine.lab.bench.results import tables
from cupyengine.lab.bench.results.counts import COSTS, COUNTS, totals
from cupyengine.lab.bench.results.figures import formatter, heading, is_timed
from cupyengine.lab.bench.results.record import BenchResult
from cupyengine.lab.bench.results.tables import Earlier
from cupyengine.lab.formatting import EMULATED, number, seconds
from cupyengine.lab.report import charts
from cupyengine.lab.report.charts import Chart
from cupyengine.lab.report.inputs import SavedRun
from cupyengine.lab.report.layout import Section, Table

LEAST_CHANGE = 0.05
"""A change in a time is listed when it is above both this and the doubt in either time."""


def benchmark_sections(runs: Sequence[SavedRun], x: str | None, ys: Sequence[str]) -> list[Section]:
    """Each benchmark is shown as the newest run that has it measured it."""
    if not runs:
        return []
    newest: dict[str, BenchResult] = {}
    earlier: dict[str, BenchResult] = {}
    for result in (result for run in runs for result in run.results):
        if (identity := result.record.identity) in newest:
            earlier[identity] = newest[identity]
        newest[identity] = result
    suites = tables.by_suite(newest.values())
    counted = {where: each for where, each in suites.items() if any(result.record.kernels for result in each)}
    # None stands for the usual plots.
    count_ys = [y for y in ys if y in COUNTS] if x or ys else None
    time_ys = [y for y in ys or ["median_s"] if y not in COUNTS] if x or ys else None
    return [
        _runs(runs),
        *_refusals(runs),
        *_count_changes(newest, earlier),
        *(_counts(suite, results, earlier, x, count_ys) for (suite, _), results in counted.items()),
        *([_time_changes(newest, earlier)] if len(runs) > 1 else []),
        *(_times(*where, results, earlier, x, time_ys) for where, results in suites.items()),
    ]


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


def _refusals(runs: Sequence[SavedRun]) -> list[Section]:
    rows = [[run.name, name, reason] for run in runs for name, reason in run.refused.items()]
    table = Table(["file", "benchmark", "reason"], rows, 3)
    return [Section("Refused", ["These failed their check, and have no time."], table)] if rows else []


def _count_changes(newest: Earlier, earlier: Earlier) -> list[Section]:
    """Counts have no noise, so every change is listed."""
    pairs = [(newest[identity].record, before.record) for identity, before in earlier.items()]
    pairs = [(now, before) for now, before in pairs if now.kernels and before.kernels]
    rows = []
    for now, before in pairs:
        counts, saved = now.counts, before.counts
        for name in (
            name for name in COSTS if name in counts and saved.get(name, counts[name]) != counts[name]
        ):
            names = [
                "worse" if counts[name] > saved[name] else "better",
                now.case,
                now.variant,
                heading(name),
            ]
            change = f"{counts[name] / saved[name] - 1:+.1%}" if saved[name] else ""
            rows.append([*names, number(saved[name]), number(counts[name]), change])
    rows.sort(key=lambda row: row[0] != "worse")
    changed = len({(row[1], row[2]) for row in rows})
    notes = [f"Of {len(pairs):,} benchmarks counted before, {changed:,} changed."]
    notes += tables.other_compilers(pairs)
    table = Table(["", "case", "variant", "count", "before", "now", "change"], rows, 4)
    return [Section("Changes in the counts", notes, table if rows else None)] if pairs else []


def _time_changes(newest: Earlier, earlier: Earlier) -> Section:
    title, changes = "Changes in the times", []
    if not earlier:
        return Section(title, ["No two runs have a benchmark on the same device, so none is compared."])
    for identity, before in earlier.items():
        now = newest[identity]
        change = now.median_s / before.median_s - 1
        if abs(change) > max(LEAST_CHANGE, before.doubt, now.doubt):
            record = now.record
            names = ["slower" if change > 0 else "faster", record.case, record.variant, record.place]
            changes.append(
                (change, [*names, seconds(before.median_s), seconds(now.median_s), f"{change:+.1%}"])
            )
    slower = sum(change > 0 for change, _ in changes)
    note = (
        f"Of {len(earlier):,} benchmarks timed before on the same device, {slower:,} got slower and "
        f"{len(changes) - slower:,} faster, by more than {LEAST_CHANGE:.0%} "
        "and more than the timings' own scatter."
    )
    header = ["", "case", "variant", "device", "before", "now", "change"]
    rows = [row for _, row in sorted(changes, reverse=True)]
    return Section(title, [note], Table(header, rows, 4) if rows else None)


def _counts(
    suite: str, results: list[BenchResult], earlier: Earlier, x: str | None, ys: Sequence[str] | None
) -> Section:
    """A variant's row has its totals. One of several kernels has a row for each under that."""
    counted = [result for result in results if result.record.kernels]
    header, summed = tables.count_table(counted, earlier)
    names = tables.count_names([result.record.counts for result in counted])
    rows: list[list[str]] = []
    cases: list[str] = []
    for result, (variant, *cells) in zip(counted, summed, strict=True):
        kernels = result.record.kernels
        rows.append([variant, kernels[0].name if len(kernels) == 1 else "in all", *cells])
        for kernel in kernels if len(kernels) > 1 else ():
            own = totals([kernel])
            figures = [formatter(name)(own[name]) if name in own else "" for name in names]
            rows.append(["", kernel.name, *figures, *[""] * (len(cells) - len(names))])
        cases += [result.record.case] * (len(rows) - len(cases))
    compilers = ", ".join(dict.fromkeys(str(result.record.compilers) for result in counted))
    notes = [f"Counts, not timings, of kernels compiled by {compilers}.", *tables.uncounted(results)]
    plots = _asked_for(
        f"{suite}, counted on the CPU device",
        counted,
        x,
        ["moved_over_least", "coalescing"] if ys is None else ys,
    )
    table = _by_case(["variant", "kernel", *header[1:]], rows, cases, 2)
    return Section(f"{suite}: counts", notes, table, _coloured(plots, results))


def _times(
    suite: str,
    place: str,
    results: list[BenchResult],
    earlier: Earlier,
    x: str | None,
    ys: Sequence[str] | None,
) -> Section:
    first = results[0].record
    context = f"{suite} [emulated]" if first.emulated else f"{suite} on {place}"
    if ys is not None:
        plots = _asked_for(context, results, x, ys)
    else:
        points = [charts.point_of(result) for result in results]
        trends = (charts.along(context, points, axis, "median_s") for axis in ("length", "context", "batch"))
        plots = [charts.roofline(context, results), *next(filter(None, trends), [])[:6]]
        if len({result.record.variant for result in results}) > 1:
            plots.append(charts.by_case(f"{context}, over {first.baseline}", results, "speedup"))
        if len(results) > 1:
            plots.append(charts.by_case(context, results, "output_tokens_per_s"))
    notes = list(filter(None, [EMULATED * first.emulated, tables.ceilings(results)]))
    table = _by_case(*tables.time_table(results, earlier), [result.record.case for result in results], 1)
    return Section(f"{suite} on {place}", notes, table, _coloured(plots, results))


def _asked_for(
    context: str, results: Sequence[BenchResult], x: str | None, ys: Sequence[str]
) -> list[Chart | None]:
    if not x:
        return [charts.by_case(context, results, y) for y in ys]
    points = [charts.point_of(result) for result in results]
    if not any(x in point.axes for point in points):
        caveat = " [emulated]" * (results[0].record.emulated and is_timed(x) and "[emulated]" not in context)
        return [charts.trade_off(context + caveat, points, x, y) for y in ys]
    plots: list[Chart | None] = []
    for y in ys:
        trends = charts.along(context, points, x, y)
        plots += trends if trends else [charts.against(context, points, x, y)]
    return plots


def _coloured(plots: Sequence[Chart | None], results: Sequence[BenchResult]) -> list[Chart]:
    order = tuple(result.record.variant for result in results)
    return [replace(chart, order=order) for chart in plots if chart]


def _by_case(header: list[str], rows: list[list[str]], cases: list[str], text_columns: int) -> Table:
    """With the rows of a case under its id."""
    grouped = []
    for at, (case, row) in enumerate(zip(cases, rows, strict=True)):
        grouped += [[case], row] if at == 0 or case != cases[at - 1] else [row]
    return Table(header, grouped, text_columns)
