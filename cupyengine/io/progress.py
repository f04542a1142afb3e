"""A progress bar on standard error, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    total: int, *, show: bool = True, label: str = "Generating"
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of requests, or other units of work, that have ended."""
    from rich.console import Console

    errors = Console(stderr=True, markup=False, emoji=False, highlight=False)
    if not (show and (errors.is_terminal or errors.is_jupyter)):
        yield lambda ended: None
        return
    from rich import progress

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    # Results that go to the same terminal are printed above the bar.
    with progress.Progress(
        label, *columns, console=errors, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda ended: bar.advance(task, ended) if ended else None
