"""Decides what each plot shows. Nothing here draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cupyengine.lab.bench.results.figures import description
from cupyengine.lab.bench.results.record import BenchResult
from cupyengine.lab.report.inputs import Point

Series = dict[str, list[tuple[Any, float]]]

_OFTEN_DERIVED = ("num_blocks", "max_model_len", "enable_prefix_caching", "file")
"""Left at `auto`, these follow from other settings, which then make the better names."""


@dataclass(frozen=True)
class Chart:
    context: str
    """Where the figures are from. It stands under the title, since an exported plot is seen alone."""
    x: str
    y: str
    series: Series
    form: Literal["trend", "roofline", "trade-off", "heat map"] = "trend"
    """A trend is drawn as lines, or as bars where `x` is no number. A trade-off has a figure for `x` too."""
    ceilings: Series = field(default_factory=dict)
    """The roofs of a roofline, whose series are loose points."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """In a trade-off, by series: what to write beside each point."""
    order: tuple[str, ...] = ()
    """The series of all the charts beside it, so that each keeps one colour."""

    @property
    def title(self) -> str:
        if self.form == "roofline":
            return "Roofline: arithmetic rate against arithmetic intensity"
        if self.form == "heat map":
            return f"{description(self.y)}, by {self.x} and depth"
        if self.form == "trade-off":
            x = description(self.x)
            return f"{description(self.y)} against {x[0].lower() + x[1:] if x[1:2].islower() else x}"
        return f"{description(self.y)}{' against' if self.numeric else ', by'} {self.x or 'case'}"

    @property
    def numeric(self) -> bool:
        return all(is_number(x) for points in self.series.values() for x, _ in points)


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def point_of(result: BenchResult) -> Point:
    return Point(
        {"variant": result.record.variant} | result.record.axes, result.record.counts | result.figures()
    )


def varying(points: Sequence[Point]) -> list[str]:
    names = {name: None for point in points for name in point.axes}
    return [name for name in names if len({point.axes.get(name) for point in points}) > 1]


def telling(points: Sequence[Point], known: Sequence[str] = ()) -> list[str]:
    """The axes that tell points apart beyond `known`. One that only follows from others is left out."""

    def distinct(axes: Sequence[str]) -> int:
        return len({tuple(point.axes.get(axis) for axis in axes) for point in points})

    chosen = list(known)
    for axis in sorted(varying(points), key=_OFTEN_DERIVED.__contains__):
        if distinct([*chosen, axis]) > distinct(chosen):
            chosen.append(axis)
    return chosen[len(known) :]


def caption(point: Point, axes: Sequence[str]) -> str:
    values = ((axis, point.axes.get(axis)) for axis in axes)
    return ", ".join(
        str(value) if axis == "variant" else f"{axis} {value}" for axis, value in values if value is not None
    )


def against(context: str, points: Sequence[Point], x: str, y: str) -> Chart | None:
    """A figure against an axis, with a series for each setting of the other axes."""
    points = [point for point in points if x in point.axes and y in point.figures]
    others = telling(points, [x])
    series: Series = {}
    for point in points:
        name = label = caption(point, others)
        repeat = 1
        while any(at == point.axes[x] for at, _ in series.get(name, ())):  # the same run again hides nothing
            name = f"{label} (run {(repeat := repeat + 1)})".strip()
        series.setdefault(name, []).append((point.axes[x], point.figures[y]))
    return Chart(context, x, y, series) if series else None


def trade_off(context: str, points: Sequence[Point], x: str, y: str) -> Chart | None:
    """One figure against another, a point for each run. A line joins runs that differ in one number."""
    points = [point for point in points if x in point.figures and y in point.figures]
    axes = telling(points)
    words = [axis for axis in axes if any(not is_number(p.axes.get(axis) or 0) for p in points)]
    methods: dict[str, list[Point]] = {}
    for point in points:
        methods.setdefault(caption(point, words), []).append(point)
    series: Series = {}
    labels: dict[str, list[str]] = {}
    for runs in methods.values():
        swept = [axis for axis in axes if axis in varying(runs)][-1:]
        for run in sorted(runs, key=lambda run: [run.axes.get(axis) or 0 for axis in swept]):
            name = caption(run, [axis for axis in axes if axis not in swept])
            series.setdefault(name, []).append((run.figures[x], run.figures[y]))
            values = [(axis, value) for axis in swept if (value := run.axes.get(axis)) is not None]
            labels.setdefault(name, []).append(
                "".join(f"{axis.rpartition('.')[2]} {n}" for axis, n in values)
            )
    return Chart(context, x, y, series, "trade-off", labels=labels) if series else None


def by_run(context: str, points: Sequence[Point], y: str) -> Chart | None:
    """A bar for each run."""
    points = [point for point in points if y in point.figures]
    axes = telling(points)
    named = [Point({"run": caption(point, axes)}, point.figures) for point in points]
    return against(context, named, "run", y)


def needles(context: str, point: Point) -> Chart:
    """A series for each depth."""
    series: Series = {}
    for cell in sorted(point.needles, key=lambda cell: (cell.depth, cell.length)):
        series.setdefault(f"{100 * cell.depth:g}%", []).append((cell.length, cell.found))
    return Chart(context, "context length", "quality.needle", series, "heat map")


def along(context: str, points: Sequence[Point], x: str, y: str) -> list[Chart]:
    """A chart for each set of cases that differ only in `x`, with a series for each variant."""
    others = [axis for axis in varying(points) if axis not in (x, "variant")]
    sets: dict[str, list[Point]] = {}
    for point in points:
        sets.setdefault(caption(point, others), []).append(point)
    swept = {name: each for name, each in sets.items() if x in varying(each)}
    charts = (against(", ".join(filter(None, (context, name))), each, x, y) for name, each in swept.items())
    return [chart for chart in charts if chart]


def by_case(context: str, results: Sequence[BenchResult], y: str) -> Chart | None:
    """A bar for each variant of each case."""
    points = [point_of(result) for result in results]
    axes = [axis for axis in varying(points) if axis != "variant"]
    series: Series = {}
    for result, point in zip(results, points, strict=True):
        if y in point.figures:
            case = caption(point, axes) or result.record.case
            series.setdefault(result.record.variant, []).append((case, point.figures[y]))
    return Chart(context, "", y, series) if series else None


def roofline(context: str, results: Sequence[BenchResult]) -> Chart | None:
    series: Series = {}
    roofs: dict[str, tuple[float, float]] = {}
    for result in results:
        record = result.record
        if record.bytes and record.flops and record.bandwidth and record.flop_rate:
            place = (record.flops / record.bytes, record.flops / result.median_s / 1e12)
            series.setdefault(record.variant, []).append(place)
            roofs[f"{record.axes.get('dtype')} roof"] = (record.bandwidth / 1e12, record.flop_rate / 1e12)
    if not series:
        return None
    spots = [x for points in series.values() for x, _ in points] + [
        rate / bus for bus, rate in roofs.values()
    ]
    low, high = min(spots) / 2, max(spots) * 2
    ceilings: Series = {
        name: [(low, low * bus), (rate / bus, rate), (high, rate)] for name, (bus, rate) in roofs.items()
    }
    return Chart(context, "FLOPs per byte", "tflop_per_s", series, "roofline", ceilings)
