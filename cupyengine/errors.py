"""Errors whose message is meant for the user, and is shown without a traceback."""

import difflib
from collections.abc import Iterable

KeyPath = tuple[str | int, ...]


class InputError(ValueError):
    """Something the user supplied is wrong. The message names it and, where it can, the mend."""


class KernelError(InputError):
    """A kernel did not compile, was launched wrongly, or failed while it ran."""


class CannotRunHere(KernelError):
    """The code may well be right, so a check skips it and never fails it."""


class NeedsGpu(CannotRunHere):
    """Only a GPU can run it."""

    def __init__(self, file: str, what: str) -> None:
        super().__init__(f"{file} needs a GPU, since the CPU device cannot run {what}")
        self.what = what


class NoRoom(InputError):
    """The device's memory is too small for what was asked."""


class OptionError(InputError):
    """A fault at one key, which a config's reader can trace to its line."""

    def __init__(self, path: KeyPath, problem: str, *, named: bool = False) -> None:
        """`named` says that the problem already names the path's last key."""
        where = ".".join(map(str, path[:-1] if named else path))
        super().__init__(f"{where}: {problem}" if where else problem)
        self.path, self.problem, self.named = path, problem, named


def shorten(value: object) -> str:
    """A value as a message shows it."""
    text = repr(value[:80] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else text[:57] + "..."


def with_type(error: BaseException) -> str:
    """For an error whose message was not written for the user."""
    return f"{type(error).__name__}: {error}"


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`, with the nearest that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    return f"unknown {what} {name!r}{hint}; supported: {', '.join(names) or 'none'}"
