"""Reads saved runs and `--stats` files, and tells which is which by what they hold."""

import json
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cupyengine.errors import InputError, OptionError
from cupyengine.io.json_lines import read_json_lines
from cupyengine.io.text import read_text
from cupyengine.lab.bench.results.record import FORMAT, KEY, BenchResult, Record, with_speedups
from cupyengine.lab.bench.results.saved import Saved

MAX_BYTES = 2**27


class Needle(Saved):
    """One cell of the needle-in-a-haystack test."""

    length: Annotated[int, Field(ge=1, le=2**40)]
    depth: Annotated[float, Field(ge=0, le=1)]
    found: Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Point:
    """One row of results, as a plot or a CSV file takes it."""

    axes: dict[str, Any]
    figures: dict[str, float]
    needles: Sequence[Needle] = ()


@dataclass(frozen=True)
class SavedRun:
    name: str
    date: str
    commit: str
    host: str
    results: list[BenchResult]
    refused: dict[str, str]


@dataclass(frozen=True)
class StatsFile:
    name: str
    points: list[Point]


class _Stats(Saved):
    median: Annotated[float, Field(ge=1e-15, le=1e15)]
    iqr: float = 0.0


class _Benchmark(Saved):
    extra_info: dict[str, Any] = {}
    stats: _Stats


class _Untimed(Saved):
    id: str
    refused: bool
    reason: str


class _Ours(Saved):
    format: int = FORMAT
    host: str = ""
    untimed: list[_Untimed] = []


class _Quality(Saved):
    needle: list[Needle] = []


class _Row(Saved):
    quality: _Quality | None = None


class _Commit(Saved):
    id: str = "unknown"
    dirty: bool = False


class _Run(Saved):
    benchmarks: list[_Benchmark]
    cupyengine: _Ours = Field(default_factory=_Ours)
    commit_info: _Commit = Field(default_factory=_Commit)
    datetime: str = ""


def read_inputs(paths: Sequence[Path]) -> tuple[list[SavedRun], list[StatsFile]]:
    """The runs come oldest first. A folder stands for the runs saved in it."""
    files = list(dict.fromkeys(file for path in paths for file in _files(path)))
    names = [file.name for file in files]
    read = [_read(file, file.name if names.count(file.name) == 1 else str(file)) for file in files]
    runs = sorted((each for each in read if isinstance(each, SavedRun)), key=lambda run: run.date)
    return runs, [each for each in read if isinstance(each, StatsFile)]


def _files(path: Path) -> list[Path]:
    found = sorted(path.rglob("*.json")) if path.is_dir() else [path]
    if not found:
        raise InputError(f"the folder {path} has no saved runs (.json)")
    return found


def _read(path: Path, name: str) -> SavedRun | StatsFile:
    text = read_text(path, MAX_BYTES)
    if not text.strip():
        raise InputError(f"{path} is empty")
    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            problem = f"this is not valid JSON ({error.msg.removesuffix(' at')}); was it cut off or edited?"
            raise InputError(f"{path}:{error.lineno}: {problem}") from None
        return StatsFile(name, [_point(f"{path}:{number}", row) for number, row in read_json_lines(path)])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON ({error})") from None
    if isinstance(whole, dict) and "benchmarks" in whole:
        return _saved_run(path, name, whole)
    return StatsFile(
        name, [_point(str(path), row) for row in (whole if isinstance(whole, list) and whole else [whole])]
    )


def _saved_run(path: Path, name: str, whole: dict[str, Any]) -> SavedRun:
    ours = whole.get(KEY)
    if isinstance(ours, dict) and isinstance(saved_as := ours.get("format"), int) and saved_as > FORMAT:
        raise InputError(f"{path} is in format {saved_as}, and this release reads up to {FORMAT}; upgrade it")
    try:
        run = _Run(**whole)
        timed = [
            BenchResult(_record(each.extra_info[KEY]), each.stats.median, each.stats.iqr)
            for each in run.benchmarks
            if KEY in each.extra_info
        ]
    except OptionError as error:
        raise InputError(f"{path}: {error}") from None
    if not timed:
        raise InputError(f"{path} holds none of cupyengine's benchmarks")
    commit = run.commit_info.id[:12] + " with uncommitted changes" * run.commit_info.dirty
    refused = {each.id: each.reason for each in run.cupyengine.untimed if each.refused}
    return SavedRun(name, run.datetime, commit, run.cupyengine.host, with_speedups(timed), refused)


def _record(fields: Any) -> Record:
    if not isinstance(fields, dict):
        raise OptionError(("extra_info", KEY), "must be a mapping")
    return Record(**fields)


def _point(where: str, row: Any) -> Point:
    if not (isinstance(row, dict) and isinstance(row.get("options"), dict)):
        raise InputError(f"{where}: this is neither a saved benchmark run nor a row of `--stats`")
    values = dict(_flat({key: value for key, value in row.items() if key != "options"}))
    for name, value in values.items():
        if isinstance(value, str) and re.fullmatch(r"[-+0-9.,eE]*[0-9]", value):
            raise InputError(f"{where}: {name} is a number in quotes; remove them")
        if type(value) in (int, float) and not (abs(value) < 1e300 and math.isfinite(value)):
            raise InputError(f"{where}: {name} is not a finite number")
    figures = {name: float(value) for name, value in values.items() if type(value) in (int, float)}
    if figures.get("prompt_tokens"):
        figures.setdefault("hit_rate", figures.get("cached_tokens", 0) / figures["prompt_tokens"])
    axes = dict(_flat(row["options"]))
    if {"peak_blocks", "kv_bytes_per_token"} <= figures.keys() and type(axes.get("block_size")) is int:
        tokens = figures["peak_blocks"] * min(axes["block_size"], 2**32)
        figures.setdefault("peak_kv_bytes", min(tokens * figures["kv_bytes_per_token"], 1e300))
    try:
        needles = quality.needle if (quality := _Row(**row).quality) else []
    except OptionError as error:
        raise InputError(f"{where}: {error}") from None
    if needles:
        figures["quality.needle"] = statistics.mean(cell.found for cell in needles)
    return Point(axes, figures, needles)


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """With dotted keys, as in `matrix`. A variant's name is under the bare key, options or none."""
    for key, value in values.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            name = prefix[:-1] if prefix and key == "name" else prefix + key
            yield name, json.dumps(value) if isinstance(value, list | dict) else value
