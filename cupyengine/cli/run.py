"""`cupyengine run`"""

from pathlib import Path
from typing import Annotated

import typer

from cupyengine.cli.arguments import Config, Overwrite, Sets, Stats, read_runs, require_apart
from cupyengine.errors import InputError


def command(
    config: Config,
    sets: Sets = None,
    output: Annotated[
        Path | None, typer.Option(help="Write a JSON line per request here; - is standard output.")
    ] = None,
    stats: Stats = None,
    profile: Annotated[
        Path | None, typer.Option(help="Print where a step's time goes, and write a trace for Perfetto here.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an output that was interrupted.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Generate text for a config's prompts or workload."""
    from cupyengine.cli import EXIT_FAILED
    from cupyengine.cli.running import run_all

    if resume and (overwrite or output is None):
        raise InputError("--resume needs --output, and cannot go with --overwrite")
    runs = read_runs(config, sets)
    require_apart(runs, output, stats, profile)
    if run_all(runs, output, stats, "resume" if resume else "overwrite" if overwrite else "refuse", profile):
        raise typer.Exit(EXIT_FAILED)
