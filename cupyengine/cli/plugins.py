"""`cupyengine plugins`"""

from pathlib import Path
from typing import Annotated

import typer

from cupyengine.io.terminal import say


def command(
    files: Annotated[list[Path] | None, typer.Argument(help="Plugin files to list as well.")] = None,
    device: Annotated[str, typer.Option(help="The device to judge availability on.")] = "auto",
) -> None:
    """List the variants, their origin, and why one is unavailable."""
    from cupyengine.device import open_device
    from cupyengine.ops.base import Operation, unavailable
    from cupyengine.registry.choice import option_names
    from cupyengine.registry.discovery import Registry

    registry, opened = Registry(files or ()), open_device(device)
    print(f"Device: {opened.name} ({opened.description})")
    kind = None
    for entry in registry.entries():
        variant = entry.variant
        if variant.kind != kind:
            print(f"\n{(kind := variant.kind)}")
        notes = [(variant.__doc__ or "").strip().partition("\n")[0]]
        if options := option_names(variant):
            notes.append(f"Options: {', '.join(options)}.")
        if issubclass(variant, Operation):
            if not set(variant.dtypes) >= set(Operation.dtypes):
                notes.append(f"Only {' and '.join(map(str, variant.dtypes))}.")
            if why := unavailable(variant, opened):
                notes.append(f"UNAVAILABLE: {why}.")
        say(f"  {variant.name:<12} {entry.origin:<8} {' '.join(filter(None, notes))}")
    for origin, why in registry.broken.items():
        say(f"\nUNAVAILABLE: {origin} did not load: {why}")
