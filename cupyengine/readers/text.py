"""Text files, whatever editor or spreadsheet saved them."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from cupyengine.errors import InputError

MAX_FILE_BYTES = 2**30

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """UTF-8, UTF-16 or UTF-32, with no byte-order mark left. Line ends stay as they are."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > limit
            data = b"" if too_large else file.read(limit + 1 if not path.is_file() else -1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if too_large or len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20:,} MiB")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{path}:{line}: this is not {encoding.upper()} text; save the file as UTF-8"
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}:{line}: this has a NUL character, so it is not text; save the file as UTF-8"
        )
    return text.removesuffix("\x1a")  # the end-of-file mark of old Windows tools


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers and without their ends."""
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), start=1):
        if line.strip():
            yield number, line.removesuffix("\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows as a zero in every other byte of Latin text.
    even, odd = data[0:200:2].count(0), data[1:200:2].count(0)
    if max(even, odd) > min(len(data), 200) // 4 and not min(even, odd):
        return "utf-16-le" if odd else "utf-16-be"
    return "utf-8"
