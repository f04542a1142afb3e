"""Draws a chart with matplotlib, as SVG or PDF."""

import io
import itertools
import textwrap
import warnings
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from cupyengine.io.terminal import printable
from cupyengine.lab.bench.results.tables import formatter, heading, number
from cupyengine.lab.html import PALETTE
from cupyengine.lab.report.charts import Chart

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with $ in it stays text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cupyengine",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}
_MARKERS = "osD^vP*"
_WIDTH = 5.2  # inches
_WIDE_RANGE = 8  # values further apart than this factor get a logarithmic axis


def draw(chart: Chart, form: str) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG's viewer brings its own fonts
        figure = Figure(figsize=(_WIDTH, 3.6), layout="constrained")
        axes = figure.add_subplot()
        handles = _lines(axes, chart) if chart.numeric else _bars(figure, axes, chart)
        figure.suptitle(_text(chart.title, 70), fontsize=9, fontweight="bold")
        labels = [_text(name, 60) for name in (*chart.series, *chart.ceilings)]
        if any(labels):
            columns = max(1, min(4, 64 // (max(map(len, labels)) + 6)))
            figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
            figure.set_figheight(min(figure.get_figheight() + 0.2 * len(labels) / columns, 200))
        output = io.BytesIO()
        figure.savefig(output, format=form, metadata={"Date" if form == "svg" else "CreationDate": None})
    return output.getvalue()


def _lines(axes: Axes, chart: Chart) -> list[Any]:
    handles = []
    for points, (colour, marker) in zip(chart.series.values(), _looks(chart), strict=True):
        line = "none" if chart.ceilings else "-"
        handles += axes.plot(*zip(*sorted(points), strict=True), color=colour, marker=marker, linestyle=line)
    for points, dashes in zip(chart.ceilings.values(), itertools.cycle(("-", "--", ":"))):
        handles += axes.plot(*zip(*points, strict=True), color="black", linestyle=dashes, linewidth=1)
    every = [point for points in (*chart.series.values(), *chart.ceilings.values()) for point in points]
    xs, ys = sorted({x for x, _ in every}), [y for _, y in every]
    if chart.ceilings or _is_wide(xs):
        axes.set_xscale("log")
    if chart.ceilings or _is_wide(ys):
        axes.set_yscale("log")
    elif min(ys) >= 0:
        axes.set_ylim(0, max(ys) * 1.08 or 1)
    _ticks(axes.xaxis, number)
    if len(xs) <= 10 and not chart.ceilings:
        axes.set_xticks(xs)
    _ticks(axes.yaxis, formatter(chart.y))
    axes.set(xlabel=_text(chart.x, 70), ylabel=_text(heading(chart.y), 40))
    axes.grid(color="#e3e6ea")
    return handles


def _bars(figure: Figure, axes: Axes, chart: Chart) -> list[Any]:
    rows = {x: None for points in chart.series.values() for x, _ in points}
    places, thickness = {x: at for at, x in enumerate(rows)}, 0.8 / len(chart.series)
    figure.set_figheight(min(1.3 + len(rows) * max(0.16 * len(chart.series) + 0.1, 0.45), 200))
    handles = []
    for at, (points, (colour, _)) in enumerate(zip(chart.series.values(), _looks(chart), strict=True)):
        middles = [places[x] - 0.4 + (at + 0.5) * thickness for x, _ in points]
        bars = axes.barh(middles, [y for _, y in points], thickness * 0.9, color=colour)
        axes.bar_label(bars, [formatter(chart.y)(y) for _, y in points], padding=2, fontsize=8)
        handles.append(bars)
    axes.set_yticks(range(len(rows)), [_text(str(x), 26) for x in rows], fontsize=8)
    axes.invert_yaxis()
    axes.margins(x=0.18, y=0.02)
    axes.locator_params(axis="x", nbins=5)
    _ticks(axes.xaxis, formatter(chart.y))
    axes.set(xlabel=_text(heading(chart.y), 70), ylabel=_text(chart.x, 40))
    return handles


def _looks(chart: Chart) -> list[tuple[str, str]]:
    """A colour and a marker for each series."""
    order = list(dict.fromkeys((*chart.order, *chart.series)))
    places = [order.index(name) for name in chart.series]
    return [(PALETTE[at % len(PALETTE)], _MARKERS[at % len(_MARKERS)]) for at in places]


def _is_wide(values: list[float]) -> bool:
    return min(values) > 0 and max(values) > _WIDE_RANGE * min(values)


def _ticks(axis: Axis, text: Any) -> None:
    """matplotlib's own labels for a logarithmic axis are math text, which is turned off."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log" and high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(float(f"{value:.10g}"))))
    axis.set_minor_formatter(NullFormatter())


def _text(text: str, width: int) -> str:
    return textwrap.fill(printable(text)[:400], width, max_lines=4, placeholder="...")
