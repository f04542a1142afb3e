"""Puts a report's sections together, and checks what `--x` and `--y` ask for."""

from collections.abc import Collection, Sequence

from cupyengine.errors import InputError, unknown
from cupyengine.lab.report import charts
from cupyengine.lab.report.benchmark_sections import benchmark_sections
from cupyengine.lab.report.inputs import SavedRun, StatsFile
from cupyengine.lab.report.layout import Section
from cupyengine.lab.report.stats_sections import labelled_rows, stats_sections

MAX_CHARTS = 200


def sections(
    runs: Sequence[SavedRun], stats: Sequence[StatsFile], x: str | None, ys: Sequence[str]
) -> list[Section]:
    points = [*(charts.point_of(result) for run in runs for result in run.results), *labelled_rows(stats)]
    axes, figures = {name for p in points for name in p.axes}, {name for p in points for name in p.figures}
    x = x and _known("--x", "axis or figure", x, axes | figures)
    ys = [_known("--y", "figure", y, figures) for y in ys]

    found = [*benchmark_sections(runs, x, ys), *stats_sections(stats, x, ys)]
    if (count := sum(len(section.charts) for section in found)) > MAX_CHARTS:
        raise InputError(
            f"the report would have {count:,} plots, and the limit is {MAX_CHARTS}; choose with --x and --y"
        )
    if (x or ys) and not count:
        raise InputError(
            f"no result has {' or '.join(ys) or 'a figure'} to plot against {x or 'an axis that varies'}"
        )
    return found


def _known(flag: str, what: str, name: str, names: Collection[str]) -> str:
    """A quality figure may go by its short name, such as `kl`."""
    for candidate in (name, f"quality.{name}"):
        if candidate in names:
            return candidate
    raise InputError(f"{flag}: {unknown(what, name, names)}")
