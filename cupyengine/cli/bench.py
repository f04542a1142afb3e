"""`cupyengine bench`"""

from typing import Annotated

import typer

CONTEXT = {"ignore_unknown_options": True}


def command(
    config: Annotated[str, typer.Argument(help="A suite's YAML file, or the name of a bundled one: decode.")],
    options: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PYTEST OPTIONS]", help="Such as --benchmark-autosave or --benchmark-compare."
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Check and time a suite's variants, through pytest-benchmark."""
    import os

    import pytest

    from cupyengine.cli import EXIT_BAD_INPUT, EXIT_FAILED
    from cupyengine.errors import InputError
    from cupyengine.lab.bench import pytest_options

    # Whatever project this folder belongs to, its pytest settings have no say.
    alone = [
        "-c",
        os.devnull,
        "--rootdir=.",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "--import-mode=importlib",
    ]
    os.environ.pop("PYTEST_XDIST_WORKER", None)  # inherited from a parallel test run, it turns timing off
    ours = ["-p", pytest_options.__name__, f"--bench-config={config}", f"--bench-device={device}"]
    status = pytest.main(
        [str(pytest_options.ITEMS), *alone, *ours, "--assert=plain", "-q", "-rfEs", *(options or ())]
    )
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError(f"the options {' '.join(options or ())} select none of the benchmarks in {config}")
    if status:
        raise typer.Exit(EXIT_BAD_INPUT if status == pytest.ExitCode.USAGE_ERROR else EXIT_FAILED)
