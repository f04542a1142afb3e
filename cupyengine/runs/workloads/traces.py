"""The Azure and Mooncake request traces, as published."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from cupyengine.config.schema import Count, Schema, word
from cupyengine.errors import InputError, shorten
from cupyengine.io.json_lines import read_json_lines
from cupyengine.io.table import plain_name, read_table
from cupyengine.runs.workloads.timestamps import elapsed_seconds
from cupyengine.runs.workloads.tokens import Demand
from cupyengine.variant import ceil_div

_AZURE_COLUMNS = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
_MOONCAKE_KEYS = {plain_name(key): key for key in ("timestamp", "input_length", "output_length", "hash_ids")}
_TOKENS_PER_HASH = 512
_MOST_TOKENS = 2**31 - 1
_UNSHARED = 2**63  # plus a request's index: a stream that no hash id is likely to name

# A count has no fraction, so a mark before three digits can only group them.
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f\u2019])\d{3}(\1\d{3})*((?!\1)[.,]0+)?")
_PLAIN = re.compile(r"\+?\d+([.,]\d+)?([eE][+-]?\d\d?)?")


class Trace(Schema):
    trace: str
    limit: Count | None = None
    arrivals: Annotated[str, word("arrivals", "burst", "trace")] = "burst"

    def demands(self, path: Path) -> list[Demand]:
        """Rows past `limit` are not read."""
        timed, limit = self.arrivals == "trace", self.limit and min(self.limit, _MOST_TOKENS)
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            demands = list(islice(_mooncake(path), limit))
        else:
            demands = _azure(path, limit, timed)
        if not demands:
            raise InputError(f"{path} has no requests")
        start = min(demand.arrival_s for demand in demands)
        return [demand._replace(arrival_s=demand.arrival_s - start if timed else 0.0) for demand in demands]


def _azure(path: Path, limit: int | None, timed: bool) -> list[Demand]:
    stamps, lengths = [], []
    for line, (stamp, prompt, output) in islice(read_table(path, _AZURE_COLUMNS), limit):
        where = f"{path}:{line}"
        stamps.append((line, stamp))
        lengths.append((_count(where, "ContextTokens", prompt), _count(where, "GeneratedTokens", output)))
    arrivals = elapsed_seconds(path, stamps, needed=timed) if stamps else []
    return [Demand(at, *lengths[index], (_UNSHARED + index,), 0) for index, at in enumerate(arrivals)]


def _mooncake(path: Path) -> Iterator[Demand]:
    for index, (line, value) in enumerate(read_json_lines(path)):
        where = f"{path}:{line}"
        row = _known_keys(where, value)
        prompt_len, output_len = (_count(where, key, row[key]) for key in ("input_length", "output_length"))
        if not (ids := _hash_ids(where, row.get("hash_ids"))):
            ids = (_UNSHARED + index,)
        elif len(ids) != (needed := ceil_div(prompt_len, _TOKENS_PER_HASH)):
            raise InputError(
                f"{where}: input_length {prompt_len:,} needs {needed:,} hash_ids, one for each "
                f"{_TOKENS_PER_HASH} tokens, but there are {len(ids):,}"
            )
        yield Demand(_seconds(where, row["timestamp"]), prompt_len, output_len, ids, _TOKENS_PER_HASH)


def _known_keys(where: str, value: Any) -> dict[str, Any]:
    """In any letter case. Other keys are passed over."""
    if not isinstance(value, dict):
        raise InputError(f"{where}: a row must be a JSON object, not {shorten(value)}")
    row = {}
    for name, item in value.items():
        if key := _MOONCAKE_KEYS.get(plain_name(name)):
            if key in row:
                raise InputError(f"{where}: the key {key} is given twice; remove one")
            row[key] = item
    for key in ("timestamp", "input_length", "output_length"):
        if key not in row:
            raise InputError(f"{where}: the key {key} is missing")
    return row


def _hash_ids(where: str, value: Any) -> tuple[int, ...]:
    if value is None:
        return ()
    if isinstance(value, list):
        if set(map(type, value)) <= {int}:
            return tuple(value)
        texts = [str(item).removesuffix(".0") for item in value]  # as a data frame may have saved them
        if all(text.isdecimal() and len(text) < 40 for text in texts):
            return tuple(map(int, texts))
    raise InputError(f"{where}: hash_ids must be a list of integers, not {shorten(value)}")


def _count(where: str, name: str, value: Any) -> int:
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if len(text) < 40:
        if isinstance(value, str) and (grouped := _GROUPED.fullmatch(text)):
            if text.endswith(".000") and text.count(".") == 1 and grouped[1] == ".":
                whole = text.removesuffix(".000")
                raise InputError(
                    f"{where}: {name} {text!r} could be {whole} or {whole}000; write one of those"
                )
            text = text.replace(grouped[1], "")
        number = float(text.replace(",", ".")) if _PLAIN.fullmatch(text) else math.nan
        if number <= _MOST_TOKENS and number.is_integer():
            return int(number)
    raise InputError(f"{where}: {name} must be a whole number of tokens, not {shorten(value)}")


def _seconds(where: str, value: Any) -> float:
    try:
        milliseconds = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        milliseconds = math.nan
    if not 0 <= milliseconds < 1e15:
        raise InputError(f"{where}: timestamp must be a number of milliseconds, not {shorten(value)}")
    return milliseconds / 1000
