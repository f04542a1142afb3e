"""Shows how far a long run is. The sanitizer's runtime keeps a line in a file, which a thread here reads."""

import ctypes
import mmap
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from cupyengine.io.terminal import printable, tell

_BYTES = 256
_QUIET_SECONDS = 3.0
_LOG_SECONDS = 10.0  # between lines, where they cannot replace each other


class LaunchProgress:
    """Owns the file, and the thread that shows it on standard error."""

    def __enter__(self) -> Self:
        self._stack, self._ended = ExitStack(), threading.Event()
        self.path = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "progress")
        self.path.write_bytes(bytes(_BYTES))
        self._line, self._changed = "", time.monotonic()
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._stack.close()

    def at_work(self) -> bool:
        """Whether the program has lately used processor time, whose own limit will then end it."""
        return bool(self._line) and time.monotonic() - self._changed < 3 * _LOG_SECONDS

    def _show(self) -> None:
        live, shown = sys.stderr.isatty(), False
        due = time.monotonic() + (_QUIET_SECONDS if live else _LOG_SECONDS)
        while not self._ended.wait(0.25):
            line = self.path.read_bytes().partition(b"\0")[0].decode(errors="replace")
            if line == self._line:
                continue
            self._line, self._changed = line, time.monotonic()
            if self._changed > due and live:
                shown = True
                print(f"\r\x1b[K{printable(line)[:79]}", end="", file=sys.stderr, flush=True)
            elif self._changed > due:
                due = self._changed + _LOG_SECONDS
                tell(line)
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def open_line(path: Path) -> "ctypes.Array[ctypes.c_char]":
    """The worker's end."""
    with path.open("r+b") as file:
        return (ctypes.c_char * _BYTES).from_buffer(mmap.mmap(file.fileno(), _BYTES))
