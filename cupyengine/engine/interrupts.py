"""Holds Ctrl-C back until a step has ended. In the middle of one, it would leave blocks half handed over."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Yields a function that raises KeyboardInterrupt if one is due. A second Ctrl-C is not held back."""
    due = False

    def hold(*_: object) -> None:
        nonlocal due
        due = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def allow() -> None:
        if due:
            raise KeyboardInterrupt

    ours = threading.current_thread() is threading.main_thread()
    if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield allow  # no KeyboardInterrupt comes here, or the program has its own plan for it
        return
    signal.signal(signal.SIGINT, hold)
    try:
        yield allow
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    allow()
