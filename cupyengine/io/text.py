"""Text files, whatever editor or spreadsheet saved them."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

from cupyengine.errors import InputError

MAX_FILE_BYTES = 2**30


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
    encoding = json.detect_encoding(data).removesuffix("-sig")  # any of the three, with or without its mark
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
