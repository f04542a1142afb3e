"""`cupyengine report`"""

from pathlib import Path
from typing import Annotated

import typer

from cupyengine.cli.arguments import Overwrite
from cupyengine.errors import InputError
from cupyengine.io.terminal import say, tell


def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Saved benchmark runs, folders of them, or the --stats files of run, eval and simulate."
        ),
    ],
    output: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    x: Annotated[
        str | None,
        typer.Option("--x", metavar="AXIS", help="The matrix axis, or the figure, to plot against."),
    ] = None,
    y: Annotated[
        list[str] | None, typer.Option("--y", metavar="FIGURE", help="A figure to plot. May be repeated.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write each plot here as SVG, PDF and CSV.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make one HTML page of tables and plots."""
    from cupyengine.lab.report import writing
    from cupyengine.lab.report.inputs import read_inputs
    from cupyengine.lab.report.sections import sections

    if output.suffix.lower() not in (".html", ".htm"):  # a slip must not overwrite results
        raise InputError(f"--output {output} must end in .html")
    if why := writing.no_plots():
        if export or x or y:
            raise InputError(why)
        tell(f"The page has only the tables: {why}.")
    runs, stats = read_inputs(files)
    report = sections(runs, stats, x, y or ())
    written = {output: writing.page(report).encode()}
    if export:
        written |= {export / name: data for name, data in writing.exports(report, runs, stats).items()}
    writing.write(written, overwrite=overwrite)
    say(f"Wrote {output}")
    if export:
        count = sum(len(section.charts) for section in report)
        say(f"Wrote results.csv, and {count} plot(s) as SVG, PDF and CSV, to {export}")
