"""The command line. Each command is a module here with a function `command`, and imports lazily."""

import importlib
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

from cupyengine import __version__
from cupyengine.cli.interrupts import second_interrupt_exits
from cupyengine.errors import InputError
from cupyengine.extras import require_unix
from cupyengine.io.terminal import say, tell

_COMMANDS = ("run", "eval", "simulate", "plugins", "new", "check", "bench", "report", "serve")

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_PARTIAL = 3


def build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_before_any)
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        settings, parser = getattr(module, "CONTEXT", None), getattr(module, "Command", None)
        app.command(name, cls=parser, context_settings=settings)(module.command)
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack a model's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require_unix()
        with second_interrupt_exits():
            build_app()(arguments, prog_name="cupyengine")
    except InputError as error:
        _refuse(str(error))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_FAILED)
    except Exception as error:
        from cupyengine.registry.plugin_module import blame

        if fault := blame(error):
            _refuse(fault)
        raise


def _show_version(asked: bool) -> None:
    if asked:
        say(f"cupyengine {__version__}")
        raise typer.Exit


def _before_any(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show it and exit.")
    ] = False,
) -> None:
    """An LLM inference engine in Python and CuPy, and a lab for its kernels."""


def _refuse(message: str) -> NoReturn:
    tell(f"error: {message}")
    sys.exit(EXIT_BAD_INPUT)
