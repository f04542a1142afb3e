"""`cupyengine run`"""

from pathlib import Path
from typing import Annotated

import typer

from cupyengine.errors import InputError


def command(
    config: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled one: quickstart.")],
    sets: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write a JSON line per request here.")] = None,
    stats: Annotated[Path | None, typer.Option(help="Write a JSON line per run here.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an output that was interrupted.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
) -> None:
    """Generate text for a config's prompts or workload."""
    from cupyengine.cli import EXIT_FAILED
    from cupyengine.cli.running import run_all
    from cupyengine.cli.variants import check_variants
    from cupyengine.run_config import load_runs

    if resume and (overwrite or output is None):
        raise InputError("--resume needs --output, and cannot go with --overwrite")
    runs = load_runs(config, sets or ())
    check_variants(runs)
    if run_all(runs, output, stats, "resume" if resume else "overwrite" if overwrite else "refuse"):
        raise typer.Exit(EXIT_FAILED)
