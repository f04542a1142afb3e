"""Python handles Ctrl-C only between its own instructions, which a kernel's endless loop never reaches."""

import os
import select
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cupyengine.io.terminal import tell

EXIT_INTERRUPTED = 130
_PATIENCE_S = 3


@contextmanager
def second_interrupt_exits() -> Iterator[None]:
    """Another thread hears of each signal, and ends the process at the second Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard, told = socket.socketpair()
    told.setblocking(False)
    watcher = threading.Thread(target=_watch, args=(heard,), daemon=True)
    watcher.start()
    earlier = signal.set_wakeup_fd(told.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        told.shutdown(socket.SHUT_WR)  # a forked process may hold it open
        watcher.join()
        told.close()
        heard.close()


def _watch(heard: socket.socket) -> None:
    if not _next_interrupt(heard):
        return
    if not select.select([heard], [], [], _PATIENCE_S)[0]:
        tell("Still stopping. Ctrl-C again ends it at once.")
    if _next_interrupt(heard):
        os._exit(EXIT_INTERRUPTED)


def _next_interrupt(heard: socket.socket) -> bool:
    """False if the command has ended first."""
    while number := heard.recv(1):
        if number[0] == signal.SIGINT:
            return True
    return False
