"""A JSON Lines file of results that survives a kill: whole rows are kept, and nothing is replaced unasked."""

import fcntl
import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from cupyengine.errors import InputError
from cupyengine.paths import user_path

Existing = Literal["refuse", "overwrite", "resume"]


class ResultsFile:
    """What the file held is touched only by the first `write`, so a run that fails to start costs nothing."""

    def __init__(self, path: Path, existing: Existing = "refuse", mend: str = "--overwrite") -> None:
        """`mend` names the flags that allow a file which has content."""
        self.path = path = user_path(path)
        piped = str(path) == "-"
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._descriptor = os.dup(sys.stdout.fileno()) if piped else os.open(path, flags, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        status = os.fstat(self._descriptor)
        self._regular = stat.S_ISREG(status.st_mode) and not piped
        self._resuming = self._regular and existing == "resume"
        self._end = 0  # of the last whole row
        self._started = False
        try:
            if self._regular:
                self._lock()
                if status.st_size and existing == "refuse":
                    raise InputError(f"{path} exists already; name another file, or pass {mend}")
                for _ in self.rows():
                    pass
        except InputError:
            os.close(self._descriptor)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._descriptor)

    def rows(self) -> Iterator[dict[str, Any]]:
        """When resuming, the whole rows that are there. A last line with no end was torn, and is dropped."""
        if not self._resuming:
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                if line.startswith(b"{") and not line.endswith(b"\n"):
                    return
                try:
                    row = json.loads(line)
                except ValueError:
                    row = None
                if not isinstance(row, dict):
                    raise InputError(
                        f"{self.path}:{number}: this is not a row of results, so it cannot be resumed"
                    )
                self._end = max(self._end, file.tell())
                yield row

    def write(self, row: dict[str, Any]) -> None:
        # A terminal may be reading what is no file, and only JSON's escapes keep all of the text from it.
        self.write_text(json.dumps(row, ensure_ascii=not self._regular) + "\n")

    def write_text(self, text: str) -> None:
        """All of it, or none."""
        data = text.encode(errors="backslashreplace")
        try:
            if self._regular and not self._started:
                os.ftruncate(self._descriptor, self._end)
            self._started = True
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            if self._regular:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, self._end)
            if isinstance(error, BrokenPipeError):
                raise
            kept = "; the rows before this are whole" if self._end else ""
            raise InputError(f"cannot write {self.path}: {error.strerror}{kept}") from None
        self._end += len(data)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{self.path} is being written already, by this run or another") from None
        except OSError:  # some network file systems have no locks
            return
