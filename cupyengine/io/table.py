"""Delimited tables, as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cupyengine.errors import InputError
from cupyengine.io.text import MAX_FILE_BYTES, read_text

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"  # never in text; a table of one column is not split at all
_TITLE_LINES = 50

csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """
    Each row's line number and its cells under `columns`, unaltered. The header is the first line that
    has them all, in any letter case. Lines above it, blank rows and other columns are passed over.
    """
    lines = io.StringIO(read_text(path), newline="")
    skipped, delimiter, spaced, header = _find_header(path, lines, columns)
    places = [header.index(plain_name(column)) for column in columns]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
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
        if not any(map(str.strip, cells)):
            continue
        if len(cells) <= max(places) or any(map(str.strip, cells[len(header) :])):
            hint = f"; quote any cell that holds {delimiter!r}" if len(cells) > len(header) else ""
            raise InputError(f"{path}:{number}: {len(cells)} cells, but the header has {len(header)}{hint}")
        if len(cells) != len(header) or len(header) == 1 or list(map(plain_name, cells)) != header:
            yield number, [cells[place] for place in places]


def plain_name(name: str) -> str:
    """`Context Tokens`, `context_tokens` and `ContextTokens` are one name."""
    return re.sub(r"[\W_]", "", name[:100]).casefold()


def _find_header(
    path: Path, lines: Iterator[str], columns: Sequence[str]
) -> tuple[int, str, bool, list[str]]:
    """Its line, the delimiter, whether a space follows each delimiter, and the plain names."""
    wanted = [plain_name(column) for column in columns]
    for number, line in enumerate(itertools.islice(lines, _TITLE_LINES), start=1):
        for delimiter in [mark for mark in _DELIMITERS if mark in line] or [_NO_DELIMITER]:
            header = [plain_name(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if all(name in header for name in wanted):
                if twice := [column for column in columns if header.count(plain_name(column)) > 1]:
                    raise InputError(f"{path}:{number}: the column {twice[0]} is there twice; remove one")
                while not header[-1]:
                    header.pop()
                return number, delimiter, 0 < line.count(f"{delimiter} ") == line.count(delimiter), header
    raise InputError(f"{path}: no header line has the column{'s' * (len(columns) > 1)} {', '.join(columns)}")
