"""Ends the user's Python when it runs too long, and says where in it an error arose."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cupyengine.errors import InputError, with_type

_NOT_THE_USERS = {"cupyengine", "cupy", "numpy", *sys.stdlib_module_names}


class Overdue(BaseException):
    """Not an Exception, so that the code under test does not catch it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises Overdue in Python code once the process has used this much more processor time."""

    def expire(*_: object) -> None:
        raise Overdue(
            f"endless loop, or too much work: still running after {seconds:g} s; --timeout allows more"
        )

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def explain(error: BaseException) -> str:
    """One message, with the last line of the user's own Python that led to it."""
    own = [
        f"{Path(frame.f_code.co_filename).name}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS
    ]
    what = str(error) if isinstance(error, InputError | Overdue) else with_type(error)
    return f"{own[-1] if own else ''}{what}"
