"""What `simulate` does: each run in turn, then the table and the page."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from cupyengine.io.progress import progress_bar
from cupyengine.io.terminal import printable, tell
from cupyengine.lab.formatting import aligned
from cupyengine.lab.simulate.page import render
from cupyengine.lab.simulate.simulation import CLOCK, Simulation, SimulationResult
from cupyengine.lab.simulate.table import HEADER, Runs, common_settings, rejections, table_row
from cupyengine.runs.results_file import Existing, ResultsFile
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.summary import describe_axes
from cupyengine.runs.workloads import parse_workload

_MOST_MAPS = 16


def simulate_all(
    runs: Sequence[RunConfig], stats: Path | None, report: Path | None, existing: Existing, title: str
) -> None:
    for run in runs:
        parse_workload(run)
        if run.replicas > 1:
            raise run.error(("replicas",), "`replicas` is for `run`; a simulation is of one engine")
        if run.speculative_config:
            raise run.error(("speculative_config",), "a simulation has no model to verify drafts with")
    with ExitStack() as files:
        stats_file, report_file = (
            files.enter_context(ResultsFile(path, existing)) if path else None for path in (stats, report)
        )
        results: list[tuple[str, SimulationResult]] = []
        for run in runs:
            simulation = Simulation(run, map_blocks=report is not None and len(results) < _MOST_MAPS)
            with progress_bar(len(simulation.jobs)) as advance:
                result = simulation.run(advance)
            del simulation
            results.append((_label(run, result), result))
            if stats_file:
                stats_file.write(result.stats)
        _print(results)
        tell(CLOCK + " So are the times in the stats file." * bool(stats_file))
        if report_file:
            report_file.write_text(render(title, results))


def _label(run: RunConfig, result: SimulationResult) -> str:
    """The allocator as it was resolved, then whatever else the matrix varies."""
    others = {key: value for key, value in run.axes.items() if key.partition(".")[0] != "allocator"}
    return describe_axes({"allocator": result.stats["options"]["allocator"], **others}).removeprefix(
        "allocator "
    )


def _print(results: Runs) -> None:
    rows = [HEADER, *(table_row(printable(label), result.stats) for label, result in results)]
    print(f"Simulated with no model: {common_settings(results)}".rstrip(": "))
    print("\n".join(aligned(rows)), flush=True)
    for reason in rejections(results):
        tell(reason)
