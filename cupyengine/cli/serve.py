"""`cupyengine serve`"""

import os
from typing import Annotated

import typer

from cupyengine.cli.arguments import Config, Sets, read_runs
from cupyengine.errors import InputError

_KEY_VARIABLE = "CUPYENGINE_API_KEY"


def command(
    config: Config,
    sets: Sets = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(help=f"Require this bearer token. It can also be in {_KEY_VARIABLE}.")
    ] = None,
) -> None:
    """Serve a config's model through an OpenAI-compatible API."""
    from cupyengine.cli import EXIT_FAILED
    from cupyengine.extras import require_extra

    require_extra("serve", "`serve`")
    api_key = os.environ.get(_KEY_VARIABLE) if api_key is None else api_key
    if api_key is not None and not (api_key and all("!" <= letter <= "~" for letter in api_key)):
        raise InputError(f"the API key (--api-key or {_KEY_VARIABLE}) must be visible ASCII, and not empty")
    run, *others = read_runs(config, sets)
    if others:
        raise run.error(("matrix",), "a server runs one engine; choose each matrix key's value with --set")
    if run.uses_ray:
        key = "ray_address" if run.ray_address else "replicas"
        raise run.error((key,), f"`{key}` is for `run`; a server runs one engine, so start one for each GPU")

    from cupyengine.serve.http.server import serve

    if not serve(run, host, port, api_key):
        raise typer.Exit(EXIT_FAILED)
