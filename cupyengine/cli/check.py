"""`cupyengine check`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from cupyengine.errors import InputError


class Command(TyperCommand):
    """Keeps what follows `--` for the program's main()."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["arguments"] = tuple(args[split + 1 :])
        return super().parse_args(ctx, args[:split])


def command(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Plugin files (.py), or the files of one CUDA program (.cu, .cpp). With none, all variants."
        ),
    ] = None,
    only: Annotated[str, typer.Option(metavar="KIND[/NAME[/CASE]]", help="Check no more than this.")] = "",
    kind: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="Drive a CUDA file's solve() with a built-in reference."),
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE.py", help="Drive a CUDA file's solve() with these cases.")
    ] = None,
    include_dirs: Annotated[
        list[Path] | None, typer.Option("-I", metavar="DIR", help="A folder of a CUDA program's headers.")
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
    compiler: Annotated[
        str, typer.Option(help="The CPU device's front end: host, nvidia, or auto for host where it can be.")
    ] = "auto",
    timeout: Annotated[
        float, typer.Option(help="CPU seconds for a thread block; a case gets 6 times it.")
    ] = 10,
) -> None:
    """Check plugins, or a CUDA program. This compiles and runs their code on your machine.

    A program's own arguments follow `--`.
    """
    from cupyengine.cli import EXIT_FAILED, EXIT_PARTIAL
    from cupyengine.device.detect import compiler_name, device_name

    files, device, compiler = files or [], device_name(device), compiler_name(compiler)
    arguments, include_dirs = context.meta["arguments"], include_dirs or []
    if not any(file.suffix == ".cu" for file in files):  # then `--` only ends the options
        files, arguments = [*files, *map(Path, arguments)], ()
    if not 0 < timeout <= 10**6:
        raise InputError(f"--timeout must be above 0 and at most a million seconds, not {timeout:g}")
    for file in files:
        if file.suffix not in (".py", ".cu", ".cpp"):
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
    if any(file.suffix == ".cpp" for file in files) and not cuda:
        raise InputError("a .cpp file is checked as part of a program; also give its CUDA file (.cu)")
    if cuda and any(file.suffix == ".py" for file in files):
        raise InputError(f"{cuda[0]} must be checked by itself; a plugin's own .cu file need not be named")
    if cuda:
        from cupyengine.device.program.files import ProgramFiles
        from cupyengine.lab.check.cuda_file.command import check_file
        from cupyengine.lab.check.cuda_file.job import FileCheck

        if only or model or case or device not in ("auto", "cpu"):
            raise InputError(
                "--only, --model, --case and --device are for plugins; a CUDA file runs on the CPU device"
            )
        if kind and reference:
            raise InputError("give --as or --reference, not both")
        if arguments and (kind or reference):
            raise InputError("arguments after `--` are for main(), which --as and --reference do not run")
        if absent := [folder for folder in include_dirs if not folder.is_dir()]:
            raise InputError(f"-I: {absent[0]} is not a folder")
        # Each compiler has its own CUDA headers, so a toolkit's folder is not needed.
        include_dirs = [each for each in include_dirs if not (each / "cuda_runtime.h").exists()]
        paths = tuple(dict.fromkeys(file.resolve() for file in files))
        program = ProgramFiles(paths, tuple(folder.resolve() for folder in include_dirs), compiler)
        passed = check_file(FileCheck(program, arguments, kind, reference, timeout))
    else:
        from cupyengine.lab.check.messages import PluginCheck
        from cupyengine.lab.check.variants.command import check_variants

        if kind or reference or include_dirs:
            raise InputError("--as, --reference and -I need a CUDA file (.cu)")
        job = PluginCheck(
            tuple(map(str, files)),
            only,
            device,
            timeout,
            compiler=compiler,
            model=model,
            sets=tuple(sets or ()),
            case=str(case) if case else None,
        )
        passed = check_variants(job)
    if not passed:
        raise typer.Exit(EXIT_PARTIAL if passed is None else EXIT_FAILED)
