"""Writes a report: the page, and each plot and its numbers as files for a paper."""

import base64
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cupyengine.errors import InputError
from cupyengine.extras import extra_missing
from cupyengine.io.terminal import printable
from cupyengine.lab import html
from cupyengine.lab.bench.results.figures import heading
from cupyengine.lab.bench.results.tables import COUNTS_LEGEND, LEGEND
from cupyengine.lab.report.charts import Chart, point_of
from cupyengine.lab.report.inputs import Point, SavedRun, StatsFile
from cupyengine.lab.report.layout import Section

_STYLE = """
body { max-width: 72rem; }
.plots { display: flex; flex-wrap: wrap; gap: 1rem; align-items: flex-start; margin: 1rem 0; }
table { font-size: .85rem; }
th, td { padding: .25rem .45rem; }
nav ul { columns: 2 24rem; padding-left: 1.2rem; font-size: .9rem; }
"""
_SECTIONS_FOR_CONTENTS = 5


def no_plots() -> str | None:
    """Why plots cannot be drawn here, if they cannot."""
    return extra_missing("plot", "a plot")


def page(sections: Sequence[Section]) -> str:
    why = no_plots()
    parts = [_note(f"This page has only the tables: {why}.")] if why else []
    titles = [html.escape(section.title) for section in sections]
    if len(sections) >= _SECTIONS_FOR_CONTENTS:
        links = "".join(f'<li><a href="#section-{at}">{title}</a></li>' for at, title in enumerate(titles))
        parts.append(f"<nav><ul>{links}</ul></nav>")
    legends = {heading("moved_bytes"): COUNTS_LEGEND, heading("roofline_share"): LEGEND}
    for at, section in enumerate(sections):
        parts += [f'<h2 id="section-{at}">{titles[at]}</h2>', *map(_note, section.notes)]
        if section.charts and not why:
            parts.append(f'<div class="plots">{"".join(map(_image, section.charts))}</div>')
        if table := section.table:
            parts.append(html.table(table.header, table.rows, text_columns=table.text_columns))
            parts += [_note(legends.pop(column)) for column in table.header if column in legends]
    return html.page("cupyengine benchmarks", "\n".join(parts), style=_STYLE)


def exports(
    sections: Sequence[Section], runs: Sequence[SavedRun], stats: Sequence[StatsFile]
) -> dict[str, bytes]:
    """By file name: each plot as SVG, PDF and CSV, and every figure in `results.csv`."""
    from cupyengine.lab.report.drawing import draw

    plots = [chart for section in sections for chart in section.charts]
    files = {}
    for at, chart in enumerate(plots, start=1):
        shown = f"{chart.y} vs {chart.x}" if chart.form == "trade-off" else chart.y
        words = re.findall(
            "[a-z0-9]+", f"{chart.context[:60]} {'roofline' if chart.ceilings else shown[:60]}".lower()
        )
        stem = "-".join((f"{at:02}", *words))
        files[f"{stem}.csv"] = _csv(_plotted(chart))
        for form in ("svg", "pdf"):
            files[f"{stem}.{form}"] = draw(chart, form)

    points = [Point({"file": file.name} | row.axes, row.figures) for file in stats for row in file.points]
    for run in runs:
        for result in run.results:
            about = result.record.model_dump(include={"suite", "case", "device", "emulated", "timing"})
            point = point_of(result)
            points.append(Point({"file": run.name, "commit": run.commit} | about | point.axes, point.figures))
    axes = list({name: None for point in points for name in point.axes})
    figures = list({name: None for point in points for name in point.figures})
    every = [[*map(point.axes.get, axes), *map(point.figures.get, figures)] for point in points]
    return files | {"results.csv": _csv([axes + figures, *every])}


def _plotted(chart: Chart) -> Iterator[Sequence[Any]]:
    yield ["depth" if chart.form == "heat map" else "series", chart.x or "case", chart.y]
    for name, points in (chart.series | chart.ceilings).items():
        for (x, y), label in zip(points, chart.labels.get(name) or [""] * len(points), strict=True):
            yield [", ".join(filter(None, (name, label))), x, y]


def write(files: dict[Path, bytes], *, overwrite: bool) -> None:
    if not overwrite and (present := [path for path in files if path.exists()]):
        raise InputError(f"{present[0]} exists already; name another file, or pass --overwrite")
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def _note(text: str) -> str:
    return f'<p class="note">{html.escape(text)}</p>'


def _image(chart: Chart) -> str:
    """An SVG inside `img` can run no script, whatever its labels hold."""
    from cupyengine.lab.report.drawing import draw

    source = base64.b64encode(draw(chart, "svg")).decode()
    words = f"{chart.title}: {chart.context}"
    return f'<img alt="{html.escape(words)}" src="data:image/svg+xml;base64,{source}">'


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        """A spreadsheet would take some names for formulas."""
        if not isinstance(value, str):
            return value
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)

    text = io.StringIO()
    csv.writer(text).writerows([cell(value) for value in row] for row in rows)
    return text.getvalue().encode()
