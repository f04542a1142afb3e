"""Runs the code under test in another process, so that a crash or an endless loop is only a failed check."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Self, TypeVar, cast

from cupyengine.errors import InputError
from cupyengine.lab.check.user_code import Overdue, explain
from cupyengine.lab.child import start_python

Returned = TypeVar("Returned")

_MOST_OUTPUT = 2**16
_SERVE = f"from {__name__} import serve; serve()"


class Lost(Exception):
    """The process died, or had to be ended."""


class Worker:
    """The process starts at the first call, and anew after `close`."""

    def __init__(self, at_work: Callable[[], bool] = lambda: False) -> None:
        """While `at_work` says so, a call may go on past its time, as on a busy machine it has to."""
        self._at_work = at_work
        self._process: subprocess.Popen[bytes] | None = None
        self._output = bytearray()
        self._left_out = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, seconds: float | None, function: Callable[..., Returned], *arguments: Any) -> Returned:
        """Waits for `seconds` at most. Raises Lost, or the InputError that the function did."""
        process = self._process or self._start()
        assert process.stdout
        deadline = None if seconds is None else time.monotonic() + seconds
        try:
            self._connection.send((function, arguments))
            while self._connection not in wait([self._connection, process.stdout.fileno()], _left(deadline)):
                self._drain()
                if deadline and time.monotonic() > deadline and self._at_work():
                    deadline = time.monotonic() + 1
                elif deadline and time.monotonic() > deadline:
                    process.kill()
                    self.close()
                    raise Lost(
                        f"endless loop or hang: it was ended after {seconds:g} s; --timeout allows more"
                    )
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise Lost(f"crash: the process {_fate(process.returncode)}") from None
        self._drain()
        if error:
            raise error
        return cast(Returned, result)

    def take_output(self) -> str:
        """What the code under test has printed since the last call."""
        text = self._output.decode(errors="replace").rstrip("\n")
        text += f"\n[{self._left_out:,} more bytes]" if self._left_out else ""
        self._output, self._left_out = bytearray(), 0
        return text

    def close(self) -> None:
        if process := self._process:
            assert process.stdout
            self._connection.close()
            try:
                process.wait(2)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            self._drain()
            process.stdout.close()
            self._process = None

    def _start(self) -> "subprocess.Popen[bytes]":
        self._connection, theirs = Pipe()
        one_thread = {"OPENBLAS_NUM_THREADS": "1"}  # idle ones spin, which would count against time limits
        with theirs:
            pipe = theirs.fileno()
            self._process = start_python(_SERVE, str(pipe), defaults=one_thread, pass_fds=[pipe])
        assert self._process.stdout
        os.set_blocking(self._process.stdout.fileno(), False)
        return self._process

    def _drain(self) -> None:
        """Reads what the pipe holds now."""
        assert self._process and self._process.stdout
        try:
            data = os.read(self._process.stdout.fileno(), 2**20)
        except BlockingIOError:
            return
        room = _MOST_OUTPUT - len(self._output)
        self._output += data[:room]
        self._left_out += len(data[room:])


def serve() -> None:
    connection, libc = Connection(int(sys.argv[1])), ctypes.CDLL(None)
    libc.setvbuf(
        ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout"), None, 1, 0
    )
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        reply: tuple[Any, Exception | None]
        try:
            reply = function(*arguments), None
        except InputError as error:
            reply = None, InputError(str(error))
        except (Exception, SystemExit, Overdue) as error:
            reply = None, Lost(explain(error))
        sys.stdout.flush()
        libc.fflush(None)
        connection.send(reply)


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def _fate(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"died of {signal.Signals(-status).name}"
