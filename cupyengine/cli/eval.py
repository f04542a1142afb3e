"""`cupyengine eval`"""

import typer

from cupyengine.cli.arguments import Config, Overwrite, Sets, Stats, read_runs, require_apart


def command(config: Config, sets: Sets = None, stats: Stats = None, overwrite: Overwrite = False) -> None:
    """Measure quality: perplexity, KL and top-1 agreement on a text, or a needle test."""
    from cupyengine.cli import EXIT_FAILED
    from cupyengine.lab.evaluate.command import evaluate_all

    runs = read_runs(config, sets)
    require_apart(runs, stats)
    if evaluate_all(runs, stats, "overwrite" if overwrite else "refuse"):
        raise typer.Exit(EXIT_FAILED)
