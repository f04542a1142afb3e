"""Keeps text from users, plugins and models as text on a terminal."""

import re
import sys
import textwrap

# Control characters other than tab and newline, direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal spelt out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str, indent: int = 0) -> None:
    """A result, on standard output."""
    print(textwrap.indent(printable(text), " " * indent), flush=True)


def tell(text: str) -> None:
    """Progress or a problem, on standard error."""
    print(printable(text), file=sys.stderr, flush=True)
