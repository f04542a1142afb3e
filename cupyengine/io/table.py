"""Delimited tables, as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cupyengine.errors import InputError, shorten
from cupyengine.io.text import MAX_FILE_BYTES, read_text

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"  # never in text; a table of one column is not split at all
_TITLE_LINES = 50

csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """
    Each row's line number and its cells under `columns`, unaltered. The header is the first line that
    has them all and is no title. Lines above it, blank rows and other columns are passed over.
    """
    lines = io.StringIO(read_text(path), newline="")
    top = list(itertools.islice(lines, _TITLE_LINES))
    found = _find_header(path, top, columns)
    skipped, delimiter, header = found.number, found.delimiter, found.names
    if twice := [column for column in columns if header.count(plain_name(column)) > 1]:
        raise InputError(f"{path}:{skipped}: the column {twice[0]} is there twice; remove one")
    places = [header.index(plain_name(column)) for column in columns]
    fenced = any(line.startswith("```") for line in top[:skipped])  # copied from a page with its code fence
    rows = itertools.chain(top[skipped:], lines)
    reader = csv.reader(rows, delimiter=delimiter, skipinitialspace=found.spaced, strict=True)
    while True:
        number = skipped + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f"{path}:{number}: a quote is unbalanced ({error}); double any inside a cell"
            ) from None
        if cells is None:
            return
        if not any(map(str.strip, cells)) or (fenced and cells == ["```"]):
            continue
        if len(cells) <= max(places) or any(map(str.strip, cells[len(header) :])):
            hint = f"; quote any cell that holds {delimiter!r}" if len(cells) > len(header) else ""
            raise InputError(f"{path}:{number}: {len(cells)} cells, but the header has {len(header)}{hint}")
        if len(cells) != len(header) or len(header) == 1 or list(map(plain_name, cells)) != header:
            yield number, [cells[place] for place in places]


def plain_name(name: str) -> str:
    """`Context Tokens`, `context_tokens` and `ContextTokens` are one name. `Prompt #` is `Prompt number`."""
    return re.sub(r"[\W_]", "", re.sub(r"(?<=\w)\W*[#№]", "number", name[:100])).casefold()


@dataclass(frozen=True)
class _Header:
    """A line that has all the wanted columns."""

    number: int
    delimiter: str
    spaced: bool
    """Whether a space follows each delimiter."""
    names: list[str]
    label: bool
    """Whether only its first cell ends in a colon, as in the title `Prompt:,eval set v2`."""


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> _Header:
    found = [header for number, line in enumerate(lines, 1) if (header := _as_header(number, line, columns))]
    filled = [number for number, line in enumerate(lines, 1) if line.strip(_DELIMITERS + ' "\r\n')]
    # A lone `Prompt:` is a header if there is no better one.
    headers = [each for each in found if not each.label] or [each for each in found if len(each.names) == 1]
    if not headers:
        problem = f"{path}: no header line has the column{'s' * (len(columns) > 1)} {', '.join(columns)}"
        if found:
            raise InputError(f"{problem}; line {found[0].number} reads as a title, because of its colon")
        nearest = max(
            (lines[at - 1] for at in filled[:8]),
            key=lambda line: max(map(line.count, _DELIMITERS)),
            default="",
        )
        hint = f"the columns here seem to be {shorten(nearest.strip())}" if filled else "the file is empty"
        raise InputError(f"{problem}; {hint}")
    first, second = headers[0], headers[min(1, len(headers) - 1)]
    adjacent = not any(first.number < number < second.number for number in filled)
    if (
        first.names != second.names
        and adjacent
        and (second.number > first.number + 1 or len(first.names) == 1)
    ):
        raise InputError(
            f"{path}: line {first.number} or {second.number} could be the header; remove the title"
        )
    return first


def _as_header(number: int, line: str, columns: Sequence[str]) -> _Header | None:
    for delimiter in [mark for mark in _DELIMITERS if mark in line] or [_NO_DELIMITER]:
        cells = next(csv.reader([line], delimiter=delimiter), [])
        names = list(map(plain_name, cells))
        if all(plain_name(column) in names for column in columns):
            while not names[-1]:
                names.pop()
            colons = [cell.rstrip().endswith(":") for cell in cells]
            spaced = 0 < line.count(f"{delimiter} ") == line.count(delimiter)
            return _Header(number, delimiter, spaced, names, colons[0] and not any(colons[1:]))
    return None
