"""Errors whose message is meant for the user, and is shown without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user supplied is wrong. The message names it and, where it can, the mend."""


class KernelError(InputError):
    """A kernel did not compile, was launched wrongly, or failed while it ran."""


class NoRoom(InputError):
    """The device's memory is too small for what was asked."""


def with_type(error: BaseException) -> str:
    """For an error whose message was not written for the user."""
    return f"{type(error).__name__}: {error}"


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`, with the nearest that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    return f"unknown {what} {name!r}{hint}; supported: {', '.join(names) or 'none'}"
