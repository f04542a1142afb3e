"""The arguments that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cupyengine.errors import InputError
from cupyengine.paths import user_path

if TYPE_CHECKING:
    from cupyengine.runs.run_config import RunConfig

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
    from cupyengine.errors import OptionError
    from cupyengine.runs.run_config import load_runs

    runs = load_runs(config, sets or ())
    for run in runs:
        try:
            check_names(run.registry, run)
        except OptionError as error:
            raise run.error(error.path, error) from None
    return runs


def require_apart(runs: Sequence["RunConfig"], *outputs: Path | None) -> None:
    """Not even `--overwrite` lets results take the place of what they are made from."""
    inputs = {path for run in runs for path in run.inputs() if path.is_file()}
    for output in (user_path(output) for output in outputs if output):
        if output.is_file() and any(map(output.samefile, inputs)):
            raise InputError(f"{output} is an input of this run; name another file for its results")
