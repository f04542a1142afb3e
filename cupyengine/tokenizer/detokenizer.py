"""Turns tokens into text as they arrive, and watches for stop strings."""

from collections.abc import Sequence

from cupyengine.tokenizer.tokenizer import Tokenizer

_INCOMPLETE = "\ufffd"
_MOST_PENDING = 64  # tokens; past this the bytes are not going to become a character


class IncrementalDetokenizer:
    """
    `pieces` only ever grows, so each piece can be sent at once. Half a character is held back, and so is
    any text that might be the start of a stop string.
    """

    __slots__ = ("_held", "_known", "_pending", "_stops", "_taken", "_tokenizer", "pieces")

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        self.pieces: list[str] = []
        self._tokenizer = tokenizer
        self._known = tokenizer.pieces
        self._stops = stops
        self._pending: list[int] = []  # tokens whose text ends inside a character
        self._taken = 0  # characters of theirs that are already out
        self._held = ""

    def push(self, token: int) -> bool:
        """Returns whether a stop string has now appeared. The text then ends just before it."""
        text = None if self._pending else self._known.get(token)
        if text is None:
            text = self._decode(token)
        if self._stops:
            return self._watch(text)
        self.pieces.append(text)
        return False

    def flush(self) -> None:
        """At the end: whatever is held was no stop string after all."""
        rest = self._tokenizer.continuation(self._pending)[self._taken :] if self._pending else ""
        self.pieces.append(self._held + rest)
        self._held, self._pending = "", []

    def _decode(self, token: int) -> str:
        self._pending.append(token)
        text, taken = self._tokenizer.continuation(self._pending), self._taken
        if text.endswith(_INCOMPLETE) and len(self._pending) < _MOST_PENDING:
            text = text.rstrip(_INCOMPLETE)
            self._taken = max(len(text), taken)
        else:
            if len(self._pending) == 1:
                self._known[token] = text
            self._pending, self._taken = [], 0
        return text[taken:]

    def _watch(self, text: str) -> bool:
        text = self._held + text
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.pieces.append(text[: min(found)[1]])  # the one that was complete first
            self._held, self._pending = "", []
            return True
        safe = min(_start_of_partial(text, stop) for stop in self._stops)
        self.pieces.append(text[:safe])
        self._held = text[safe:]
        return False


def _start_of_partial(text: str, stop: str) -> int:
    """Where the longest end of `text` that `stop` begins with starts."""
    at = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) if at < 0 else at
