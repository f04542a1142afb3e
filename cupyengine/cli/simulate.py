"""`cupyengine simulate`"""

from pathlib import Path
from typing import Annotated

import typer

from cupyengine.cli.arguments import Config, Overwrite, Sets, Stats, read_runs, require_apart


def command(
    config: Config,
    sets: Sets = None,
    stats: Stats = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page here.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the scheduler and allocator on a workload, with no model."""
    from cupyengine.lab.simulate.command import simulate_all

    runs, title = read_runs(config, sets), f"KV cache simulation: {Path(config).stem}"
    require_apart(runs, stats, report)
    simulate_all(runs, stats, report, "overwrite" if overwrite else "refuse", title)
