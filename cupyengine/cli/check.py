"""`cupyengine check`"""

from pathlib import Path
from typing import Annotated

import typer

from cupyengine.errors import InputError


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Plugin files (.py) or CUDA files (.cu). With none, all variants."),
    ] = None,
    only: Annotated[str, typer.Option(metavar="KIND[/NAME[/CASE]]", help="Check no more than this.")] = "",
    kind: Annotated[
        str | None, typer.Option("--as", metavar="KIND", help="Drive a CUDA file's solve() as conv1d.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE.py", help="Drive a CUDA file's solve() with these cases.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Also check on this model's shapes, and on its layers' real inputs.")
    ] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of that model's engine, or eval.text."),
    ] = None,
    case: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Check only this call, which --model saved.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto is the CPU device, and then a GPU if any.")] = "auto",
    timeout: Annotated[
        float, typer.Option(help="CPU seconds for a thread block; a case gets 6 times it.")
    ] = 10,
) -> None:
    """Check plugins, or a CUDA file. This compiles and runs their code on your machine."""
    from cupyengine.cli import EXIT_FAILED
    from cupyengine.device.detect import device_name

    files, device = files or [], device_name(device)
    if not 0 < timeout <= 10**6:
        raise InputError(f"--timeout must be above 0 and at most a million seconds, not {timeout:g}")
    for file in files:
        if file.suffix not in (".py", ".cu"):
            raise InputError(f"{file} is neither a plugin (.py) nor a CUDA file (.cu)")
        if not file.is_file():
            raise InputError(f"{file} is not a file")
    if sets and not model:
        raise InputError("--set needs --model")
    if case and model:
        raise InputError("give --case or --model, not both: a saved call needs no model")
    if case and not case.is_file():
        raise InputError(f"{case} is not a file")
    cuda = [file for file in files if file.suffix == ".cu"]
    if cuda and len(files) > 1:
        raise InputError(f"{cuda[0]} must be checked by itself; a plugin's own .cu file need not be named")
    if cuda:
        from cupyengine.lab.check.cuda_file.command import check_file
        from cupyengine.lab.check.messages import FileCheck

        if only or model or case or device not in ("auto", "cpu"):
            raise InputError(
                "--only, --model, --case and --device are for plugins; a CUDA file runs on the CPU device"
            )
        if kind and reference:
            raise InputError("give --as or --reference, not both")
        passed = check_file(FileCheck(cuda[0].resolve(), kind, reference, timeout))
    else:
        from cupyengine.lab.check.messages import PluginCheck
        from cupyengine.lab.check.variants.command import check_variants

        if kind or reference:
            raise InputError("--as and --reference need a CUDA file (.cu)")
        job = PluginCheck(
            tuple(map(str, files)),
            only,
            device,
            timeout,
            model=model,
            sets=tuple(sets or ()),
            case=str(case) if case else None,
        )
        passed = check_variants(job)
    if not passed:
        raise typer.Exit(EXIT_FAILED)
