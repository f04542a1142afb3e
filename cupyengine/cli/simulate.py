"""`cupyengine simulate`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    config: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled one: simulate/paper.")],
    sets: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config.")
    ] = None,
    stats: Annotated[Path | None, typer.Option(help="Write a JSON line per run here.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page here.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
) -> None:
    """Run the scheduler and allocator on a workload, with no model."""
    from cupyengine.cli.simulating import simulate_all
    from cupyengine.cli.variants import check_variants
    from cupyengine.run_config import load_runs

    runs, title = load_runs(config, sets or ()), f"KV cache simulation: {Path(config).stem}"
    check_variants(runs)
    simulate_all(runs, stats, report, "overwrite" if overwrite else "refuse", title)
