"""How far an interrupted output has come, and whether it is this config's."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cupyengine.errors import InputError
from cupyengine.runs.results_file import ResultsFile
from cupyengine.runs.run_config import RunConfig

Prompts = list[Any] | None
"""A run's prompts, or None for a workload."""

Row = dict[str, Any]

_COUNT_AND_TIMING = ("arrivals", "limit", "rate", "requests")


class KeptRows:
    """
    Owns the count of the rows that an output has, by run. A row shows its prompt only if that is plain
    text. So where any is not, every row carries a `prompt_hash`, by which `--resume` knows it again.
    """

    def __init__(self, runs: Sequence[RunConfig], prompts: list[Prompts]) -> None:
        self.done = [0] * len(prompts)
        """Rows are in order, so each run's count says which of its requests are done."""
        self.failed = 0
        self.unverified = 0
        """Rows with no prompt and no hash, as version 0.1.0 wrote them for token ids and workloads."""
        self._runs, self._prompts = runs, prompts
        self._workloads: dict[int, str] = {}
        self._hashed = any(each is None or not all(isinstance(one, str) for one in each) for each in prompts)

    def read(self, file: ResultsFile) -> None:
        """Counts the rows that are there, and makes sure that they are this config's."""
        current = 0
        for line, row in enumerate(file.rows(), start=1):
            if line == 1:
                self._hashed = "prompt_hash" in row  # a file is finished in the form that it was begun in
            number = row.get("run")
            if not (
                type(number) is int
                and current <= number < len(self.done)
                and all(self._may_have_ended(earlier) for earlier in range(current, number))
                and self._is_next(row, number)
            ):
                raise InputError(
                    f"{file.path}:{line}: this row is not from this config, so it cannot be resumed"
                )
            current = number
            self.done[current] += 1
            self.failed += "error" in row
            self.unverified += not self._hashed and row.get("prompt") is None

    def finishes(self, number: int) -> bool:
        """Whether these are known to be all the rows of that run."""
        return any(self.done[number + 1 :]) or (
            self._prompts[number] is not None and self._may_have_ended(number)
        )

    def stamped(self, number: int, row: Row) -> Row:
        """The row as the file has it."""
        return {"run": number, **row} | (
            {"prompt_hash": self._hash(number, row["index"])} if self._hashed else {}
        )

    def _may_have_ended(self, number: int) -> bool:
        prompts = self._prompts[number]
        return prompts is None or self.done[number] == len(prompts)

    def _is_next(self, row: Row, number: int) -> bool:
        index, prompts = self.done[number], self._prompts[number]
        if row.get("index") != index or (prompts is not None and index >= len(prompts)):
            return False
        if self._hashed:
            return row.get("prompt_hash") == self._hash(number, index)
        return _could_show(None if prompts is None else prompts[index], row)

    def _hash(self, number: int, index: int) -> str:
        if (prompts := self._prompts[number]) is not None:
            prompt = prompts[index]  # a mapping has one key, and its value tells which
            return _digest(next(iter(prompt.values())) if isinstance(prompt, dict) else prompt)
        if number not in self._workloads:
            self._workloads[number] = _digest(_workload(self._runs[number]))
        return self._workloads[number]


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True, default=str).encode(), digest_size=8).hexdigest()


def _workload(run: RunConfig) -> dict[str, Any]:
    """What decides each request's tokens. A trace counts by its content, so it may move."""
    keys = {key: value for key, value in (run.workload or {}).items() if key not in _COUNT_AND_TIMING}
    if "trace" not in keys:
        return keys | {"seed": run.seed}
    path = run.resolve(str(keys.pop("trace")))
    if path.is_file():  # a pipe can be read only once
        with suppress(OSError), path.open("rb") as file:  # the trace's reader says what is wrong with it
            keys["trace"] = hashlib.file_digest(file, "sha256").hexdigest()
    return keys


def _could_show(prompt: Any, row: Row) -> bool:
    """Without a hash, a chat is known by its last question, which a template keeps."""
    shown = row.get("prompt")
    if not isinstance(prompt, dict) or "prompt_token_ids" in prompt:
        return shown == (prompt if isinstance(prompt, str) else None)
    if shown is None:
        return "error" in row
    if "prompt" in prompt:
        return bool(shown == prompt["prompt"])
    asked = [
        each.get("content")
        for each in prompt["messages"]
        if isinstance(each, dict) and each.get("role") == "user"
    ]
    return not (asked and isinstance(asked[-1], str)) or asked[-1].strip() in str(shown)
