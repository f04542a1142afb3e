"""How far an interrupted output has come."""

from dataclasses import dataclass
from typing import Any

from cupyengine.errors import InputError
from cupyengine.runs.results_file import ResultsFile

Prompts = list[Any] | None
"""A run's prompts, or None for a workload."""


@dataclass
class Kept:
    """Rows are in order, so each run's count says which of its requests are done."""

    done: list[int]
    failed: int = 0

    def finishes(self, number: int, prompts: Prompts) -> bool:
        """Whether these are known to be all the rows of that run."""
        return any(self.done[number + 1 :]) or (prompts is not None and self.done[number] == len(prompts))


def kept_rows(file: ResultsFile | None, prompts: list[Prompts]) -> Kept:
    """Counts the rows that are there, and makes sure that they are this config's."""
    kept, current = Kept([0] * len(prompts)), 0
    if file is None:
        return kept
    for line, row in enumerate(file.rows(), start=1):
        number = row.get("run")
        in_order = type(number) is int and current <= number < len(prompts)
        if not (in_order and _is_next(row, kept.done[row["run"]], prompts[row["run"]])):
            raise InputError(f"{file.path}:{line}: this row is not from this config, so it cannot be resumed")
        current = row["run"]
        kept.done[current] += 1
        kept.failed += "error" in row
    return kept


def _is_next(row: dict[str, Any], index: int, prompts: Prompts) -> bool:
    if row.get("index") != index or (prompts is not None and index >= len(prompts)):
        return False
    return prompts is None or not isinstance(prompts[index], str) or prompts[index] == row.get("prompt")
