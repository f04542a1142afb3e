"""What a report says of `--stats` rows: the quality in those of `eval`, and the serving in all others."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from cupyengine.lab.bench.results.figures import formatter, heading, is_timed
from cupyengine.lab.formatting import EMULATED
from cupyengine.lab.report import charts
from cupyengine.lab.report.charts import Chart
from cupyengine.lab.report.inputs import Point, StatsFile
from cupyengine.lab.report.layout import Section, Table

_CAVEATS = {
    "cpu": ("[emulated]", EMULATED),
    "simulated": ("[simulated]", "No model ran: these times and rates are simulated, not measured."),
}
_SPEED = "output_tokens_per_s"
_SERVING = (_SPEED, "ttft_s.p50", "tpot_s.p50", "hit_rate", "mean_batch", "kv.token_states")
_SERVING_COLUMNS = ("requests", "rejected", *_SERVING, "ttft_s.p99", "tpot_s.p99", "preemptions", "elapsed_s")
_QUALITY = ("quality.perplexity", "quality.kl", "quality.top1", "quality.needle")
_QUALITY_COLUMNS = (
    *_QUALITY,
    "quality.tokens",
    "kv_bytes_per_token",
    "peak_kv_bytes",
    "weight_bytes",
    _SPEED,
)


def labelled_rows(files: Sequence[StatsFile]) -> list[Point]:
    """Where there are several files, the file is one more axis."""
    return [
        replace(row, axes=row.axes | ({"file": file.name} if len(files) > 1 else {}))
        for file in files
        for row in file.points
    ]


def stats_sections(files: Sequence[StatsFile], x: str | None, ys: Sequence[str]) -> list[Section]:
    found = []
    for section, evaluated in ((_quality, True), (_serving, False)):
        parts = [
            StatsFile(file.name, rows)
            for file in files
            if (rows := [row for row in file.points if evaluated != row.figures.keys().isdisjoint(_QUALITY)])
        ]
        if parts:
            found.append(section(", ".join(file.name for file in parts), labelled_rows(parts), x, ys))
    return found


def _serving(files: str, points: list[Point], x: str | None, ys: Sequence[str]) -> Section:
    axes = charts.telling(points)
    x = x or next((axis for axis in axes if all(charts.is_number(p.axes.get(axis)) for p in points)), None)
    x = x or next(iter(axes), None)
    figures = ys or [name for name in _SERVING if any(point.figures.get(name) for point in points)]
    plots = [_plot(files, points, x, y) for y in figures] if x else []
    table = _table(points, charts.varying(points), (*ys, *_SERVING_COLUMNS))
    return Section(f"Runs in {files}", list(_caveats(points).values()), table, list(filter(None, plots)))


def _quality(files: str, points: list[Point], x: str | None, ys: Sequence[str]) -> Section:
    """By default, each quality figure against each kind of memory that varies, and against speed."""

    def varies(figure: str) -> bool:
        return len({point.figures[figure] for point in points if figure in point.figures}) > 1

    cache = next(filter(varies, ("peak_kv_bytes", "kv_bytes_per_token")), "")
    memory = list(filter(varies, (cache, "weight_bytes")))
    common = [axis for axis in ("model", "eval.text") if axis not in charts.varying(points)]
    context = ", ".join(PurePath(str(name)).name for axis in common if (name := points[0].axes.get(axis)))
    context, axes = context or files, charts.telling(points)
    plots: list[Chart | None] = []
    for y in ys or _QUALITY:
        if x:
            plots.append(_plot(context, points, x, y))
        elif len(points) > 1:
            plots += [_plot(context, points, each, y) for each in memory] or [
                charts.by_run(context, points, y)
            ]
            plots += [_plot(context, points, _SPEED, y)] * (y != _SPEED)
    if not x and "quality.needle" in (ys or _QUALITY):
        plots += [
            charts.needles(", ".join(filter(None, (context, charts.caption(point, axes)))), point)
            for point in points
            if point.needles
        ]
    table = _table(points, axes, (*_QUALITY_COLUMNS, *ys))
    notes = [f"{text} Quality and memory do not depend on the clock." for text in _caveats(points).values()]
    return Section(f"Quality in {files}", notes, table, list(filter(None, plots)))


def _plot(context: str, points: list[Point], x: str, y: str) -> Chart | None:
    """`x` is an axis or another figure. A plot of emulated times says so, and any of a simulation."""
    marks = [mark for mark in _caveats(points) if is_timed(x) or is_timed(y) or mark == "[simulated]"]
    plot = charts.against if any(x in point.axes for point in points) else charts.trade_off
    return plot(" ".join((context, *marks)), points, x, y)


def _caveats(points: Sequence[Point]) -> dict[str, str]:
    devices = {"cpu" if point.axes.get("emulated") else point.axes.get("device") for point in points}
    return dict(caveat for device, caveat in _CAVEATS.items() if device in devices)


def _table(points: Sequence[Point], axes: Sequence[str], figures: Sequence[str]) -> Table:
    axes = axes or [axis for axis in ("model", "device") if axis in points[0].axes]
    columns = [name for name in dict.fromkeys(figures) if any(name in point.figures for point in points)]
    rows = [
        ["" if point.axes.get(axis) is None else str(point.axes[axis]) for axis in axes]
        + [formatter(name)(point.figures[name]) if name in point.figures else "" for name in columns]
        for point in points
    ]
    return Table([*axes, *map(heading, columns)], rows, len(axes))
