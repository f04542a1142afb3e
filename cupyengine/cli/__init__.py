"""The command line. Each command is a module here with a function `command`, and imports lazily."""

import importlib
import io
import os
import sys

import typer

from cupyengine.errors import InputError
from cupyengine.terminal import tell

_COMMANDS = ("run", "simulate", "plugins", "new", "check", "bench", "report", "serve")

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2


def build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback(help="An LLM inference engine in Python and CuPy, and a lab for its kernels.")(lambda: None)
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT", None))(module.command)
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack a model's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="cupyengine")
    except InputError as error:
        tell(f"error: {error}")
        sys.exit(EXIT_BAD_INPUT)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_FAILED)
