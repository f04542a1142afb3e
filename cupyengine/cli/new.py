"""`cupyengine new`"""

from pathlib import Path
from typing import Annotated

import typer

from cupyengine.io.terminal import say


def command(
    kind: Annotated[str, typer.Argument(help="attention, allocator, eviction, conv, conv1d, linear, ...")],
    name: Annotated[str, typer.Argument(help="Of the variant, and of its files.")],
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE.cu", help="Wrap the kernels of this file.")
    ] = None,
) -> None:
    """Write a working plugin here, to edit, and a suite that benchmarks it. Overwrites nothing."""
    from cupyengine.cli.templates import plugin_files, write_new

    files = plugin_files(kind, name, source)
    write_new(files)
    print(f"Wrote {', '.join(files)}.")
    first = f"Fill in the launch in {name}.py, then:" if source else "Next:"
    say(f"{first}\n  cupyengine check {name}.py\n  cupyengine bench {name}.bench.yaml")
