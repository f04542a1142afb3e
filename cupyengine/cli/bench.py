"""`cupyengine bench`"""

import itertools
import os
from typing import Annotated

import typer

from cupyengine.errors import InputError

CONTEXT = {"ignore_unknown_options": True}

# Whatever project this folder belongs to, its pytest settings have no say.
# When it ends, pytest's faulthandler would remove the handler that turns a kernel's crash into an error.
_ALONE = ("-c", os.devnull, "--rootdir=.", "--noconftest", "-p", "no:cacheprovider", "-p", "no:faulthandler")
_PLAINLY = ("--import-mode=importlib", "--assert=plain", "-q", "-rfEs")


def command(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="SUITE... [PYTEST OPTIONS]",
            help="YAML files, or bundled names such as decode; then such as --benchmark-autosave.",
        ),
    ],
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    compiler: Annotated[str, typer.Option(help="The CPU device's front end: auto, host or nvidia.")] = "auto",
) -> None:
    """Check and time a suite's variants, through pytest-benchmark."""
    import pytest

    from cupyengine.cli import EXIT_BAD_INPUT, EXIT_FAILED
    from cupyengine.lab.bench import pytest_options

    suites, options = _suites_and_options(words)
    os.environ.pop("PYTEST_XDIST_WORKER", None)  # inherited from a parallel test run, it turns timing off
    ours = ["-p", pytest_options.__name__, f"--bench-device={device}", f"--bench-compiler={compiler}"]
    ours += [f"--bench-config={suite}" for suite in suites]
    status = pytest.main([str(pytest_options.ITEMS), *_ALONE, *_PLAINLY, *ours, *options])
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError(
            f"the options {' '.join(options)} select none of the benchmarks in {', '.join(suites)}"
        )
    if status:
        raise typer.Exit(EXIT_BAD_INPUT if status == pytest.ExitCode.USAGE_ERROR else EXIT_FAILED)


def _suites_and_options(words: list[str]) -> tuple[list[str], list[str]]:
    """After an option, a bare name could be its value, so only a YAML file counts as a suite there."""
    first = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    rest = words[len(first) :]
    later = [word for word in rest if word.endswith((".yaml", ".yml")) and not word.startswith("-")]
    if not first + later:
        raise InputError(
            "name a suite before the options, as in `cupyengine bench decode --benchmark-autosave`"
        )
    return first + later, [word for word in rest if word not in later]
