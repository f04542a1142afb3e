"""What the commands that take a config share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cupyengine.run_config import RunConfig

Config = Annotated[
    str,
    typer.Argument(help="A YAML file, or the name of a bundled one, such as quickstart or simulate/paper."),
]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config.")
]
Stats = Annotated[Path | None, typer.Option(help="Write a JSON line per run here.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]


def read_runs(config: str, sets: list[str] | None) -> list["RunConfig"]:
    """A misspelt variant in any run of a matrix is found before the first one starts."""
    from cupyengine.engine.build import check_names
    from cupyengine.run_config import load_runs
    from cupyengine.schema import OptionError

    runs = load_runs(config, sets or ())
    for run in runs:
        try:
            check_names(run.registry, run)
        except OptionError as error:
            raise run.error(error.path, error) from None
    return runs
