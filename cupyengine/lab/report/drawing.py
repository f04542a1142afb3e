"""Draws a chart with matplotlib, as SVG or PDF."""

import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from cupyengine.io.terminal import printable
from cupyengine.lab.bench.results.figures import SHARES, formatter, heading
from cupyengine.lab.formatting import number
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
_GREY, _GRID = "#57606a", "#e3e6ea"
_NO_LOSS = 1e-5  # a KL divergence under this is rounding
_BETTER = {"quality.perplexity": "lower", "quality.kl": "lower", "quality.top1": "higher"}
_SIDES = (  # of a point: a label's offset, and its alignment
    ((3, 3), "left", "bottom"),
    ((-3, -3), "right", "top"),
    ((3, -3), "left", "top"),
    ((-3, 3), "right", "bottom"),
)
_WIDTH = 5.2  # inches
_WIDE_RANGE = 8  # values further apart than this factor get a logarithmic axis


def draw(chart: Chart, form: str) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG's viewer brings its own fonts
        figure = Figure(figsize=(_WIDTH, 3.6), layout="constrained")
        body = figure.add_subfigure(figure.add_gridspec()[0])  # it has room for a second title
        axes = body.add_subplot()
        if chart.form == "heat map":
            handles = _heat_map(body, axes, chart)
        elif chart.form == "trade-off":
            handles = _trade_off(axes, chart)
        else:
            handles = _lines(axes, chart) if chart.numeric else _bars(figure, axes, chart)
        figure.suptitle(_text(chart.title, 64), fontsize=9.5, fontweight="bold")
        body.suptitle(_text(chart.context, 80), fontsize=8, color=_GREY)
        labels = [_text(name, 60) for name in (*chart.series, *chart.ceilings)]
        if handles and any(labels):
            columns = max(1, min(4, 64 // (max(map(len, labels)) + 6)))
            figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
            figure.set_figheight(min(figure.get_figheight() + 0.2 * len(labels) / columns, 200))
        if chart.labels:
            _label_points(figure, axes, chart)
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
    axes.grid(color=_GRID)
    return handles


def _trade_off(axes: Axes, chart: Chart) -> list[Any]:
    """The axes fit the points, and do not start at zero: what a method costs is often a small difference."""
    handles = []
    for (name, points), (colour, marker) in zip(chart.series.items(), _looks(chart), strict=True):
        line = "-" if all(chart.labels[name]) else "none"
        handles += axes.plot(*zip(*points, strict=True), color=colour, marker=marker, linestyle=line)
    xs, ys = zip(*(point for points in chart.series.values() for point in points), strict=True)
    for letter, axis, figure, values in (("x", axes.xaxis, chart.x, xs), ("y", axes.yaxis, chart.y, ys)):
        set_scale = getattr(axes, f"set_{letter}scale")
        losses = [value for value in values if value >= _NO_LOSS]
        if figure == "quality.kl" and 0 < len(losses) < len(values) and _is_wide(losses):
            # The exact model's KL is zero, which has no place on a logarithmic axis.
            least = 10 ** math.floor(math.log10(min(losses)))
            set_scale("symlog", linthresh=least, linscale=0.7)
            axes.set(**{f"{letter}lim": (-least / 2, 3 * max(losses))})
        elif _is_wide(values):
            set_scale("log")
        else:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        _ticks(axis, _possible(figure))
    axes.margins(0.1)
    axes.set(xlabel=_text(_label(chart.x), 70), ylabel=_text(_label(chart.y), 40))
    axes.grid(color=_GRID)
    return handles


def _label_points(figure: Figure, axes: Axes, chart: Chart) -> None:
    """A label goes beside its point, clear of points, of labels and if possible of lines, or is left out."""
    figure.draw_without_rendering()
    lines = [
        axes.transData.transform_path(line.get_path()) for line in axes.lines if line.get_linestyle() == "-"
    ]
    spots = axes.transData.transform([point for points in chart.series.values() for point in points])
    taken = [Bbox([spot - 3, spot + 3]) for spot in spots]
    for (name, points), (colour, _) in zip(chart.series.items(), _looks(chart), strict=True):
        for point, label in zip(points, chart.labels[name], strict=True):
            for avoided, (offset, across, up) in itertools.product((lines, []), _SIDES) if label else ():
                look: dict[str, Any] = {"ha": across, "va": up, "fontsize": 7, "color": colour}
                text = axes.annotate(_text(label, 30), point, offset, textcoords="offset points", **look)
                text.set_in_layout(False)
                box = text.get_window_extent()
                covers = box.count_overlaps(taken) or any(
                    line.intersects_bbox(box, False) for line in avoided
                )
                if not covers and axes.bbox.count_contains(box.corners()) == 4:
                    taken.append(box)
                    break
                text.remove()


def _possible(figure: str) -> Callable[[float], str]:
    """The margins may reach below zero, or past a share's 100%. No tick is labelled there."""
    most = 1 if figure in SHARES else math.inf
    return lambda value: formatter(figure)(value) if 0 <= value <= most else ""


def _label(figure: str) -> str:
    return f"{heading(figure)}, {_BETTER[figure]} is better" if figure in _BETTER else heading(figure)


def _heat_map(figure: SubFigure, axes: Axes, chart: Chart) -> list[Any]:
    """Of a share. Each cell also has its value, for print in grey."""
    xs = sorted({x for points in chart.series.values() for x, _ in points})
    shares = [[dict(points).get(x, math.nan) for x in xs] for points in chart.series.values()]
    mesh = axes.pcolormesh(shares, cmap="cividis", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for row, column in itertools.product(range(len(shares)), range(len(xs))):
        if max(len(xs), len(shares)) <= 12 and not math.isnan(share := shares[row][column]):
            look: dict[str, Any] = {"color": "black" if share > 0.5 else "white", "fontsize": 8}
            axes.text(column + 0.5, row + 0.5, f"{share:.0%}", ha="center", va="center", **look)
    axes.set_xticks([at + 0.5 for at in range(len(xs))], map(number, xs), rotation=90 * (len(xs) > 8))
    axes.set_yticks([at + 0.5 for at in range(len(shares))], list(chart.series))
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.set(xlabel=f"{chart.x}, in tokens", ylabel="depth of the needle in the context")
    figure.colorbar(mesh, format=FuncFormatter(lambda share, _: f"{share:.0%}"), label=heading(chart.y))
    return []


def _bars(figure: Figure, axes: Axes, chart: Chart) -> list[Any]:
    rows = {x: None for points in chart.series.values() for x, _ in points}
    places, thickness = {x: at for at, x in enumerate(rows)}, 0.8 / len(chart.series)
    figure.set_figheight(min(1.5 + len(rows) * max(0.16 * len(chart.series) + 0.1, 0.45), 200))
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


def _is_wide(values: Sequence[float]) -> bool:
    return min(values) > 0 and max(values) > _WIDE_RANGE * min(values)


def _ticks(axis: Axis, text: Any) -> None:
    """matplotlib's own labels for a logarithmic axis are math text, which is turned off."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log" and high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _trimmed(text(float(f"{value:.10g}")))))
    axis.set_minor_formatter(NullFormatter())


def _trimmed(tick: str) -> str:
    """Without the zeros at the end of a fraction."""
    return re.sub(r"\.\d+", lambda fraction: fraction[0].rstrip("0").rstrip("."), tick)


def _text(text: str, width: int) -> str:
    return textwrap.fill(printable(text)[:400], width, max_lines=4, placeholder="...")
