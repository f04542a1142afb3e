"""Keeps text from users, plugins and models as text on a terminal."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Control characters other than tab and newline, direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal spelt out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup. Results go to standard output, and progress to standard error."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
