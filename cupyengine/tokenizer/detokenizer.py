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

    __slots__ = (
        *("_grace", "_held", "_keep_stop", "_known", "_pending", "_special", "_stops", "_taken"),
        *("_tokenizer", "pieces", "stopped_at"),
    )

    def __init__(
        self,
        tokenizer: Tokenizer,
        stops: Sequence[str] = (),
        *,
        special_tokens: bool = False,
        keep_stop: bool = False,
        min_tokens: int = 0,
    ) -> None:
        """With `keep_stop`, what ends the text is part of it. The first `min_tokens` tokens end nothing."""
        self.pieces: list[str] = []
        self.stopped_at: str | None = None
        """The stop string that has appeared."""
        self._tokenizer, self._special = tokenizer, special_tokens
        self._known = tokenizer.pieces[special_tokens]
        self._stops, self._keep_stop, self._grace = stops, keep_stop, min_tokens
        self._pending: list[int] = []  # tokens whose text ends inside a character
        self._taken = 0  # characters of theirs that are already out
        self._held = ""

    def push(self, token: int) -> bool:
        """Returns whether a stop string has now appeared. The text then ends there."""
        text = None if self._pending else self._known.get(token)
        if text is None:
            text = self._decode(token)
        if self._stops:
            return self._watch(text)
        self.pieces.append(text)
        return False

    def flush(self, stop_token: int | None = None) -> None:
        """At the end: whatever is held was no stop string after all. `stop_token` was never pushed."""
        if stop_token is not None and self._keep_stop:
            self._pending.append(stop_token)
        self.pieces.append(self._held + (self._pending_text()[self._taken :] if self._pending else ""))
        self._held, self._pending = "", []

    def _pending_text(self) -> str:
        return self._tokenizer.continuation(self._pending, special_tokens=self._special)

    def _decode(self, token: int) -> str:
        self._pending.append(token)
        text, taken = self._pending_text(), self._taken
        if text.endswith(_INCOMPLETE) and len(self._pending) < _MOST_PENDING:
            text = text.rstrip(_INCOMPLETE)
            self._taken = max(len(text), taken)
        else:
            if len(self._pending) == 1:
                self._known[token] = text
            self._pending, self._taken = [], 0
        return text[taken:]

    def _watch(self, new: str) -> bool:
        text, old = self._held + new, len(self._held)
        if self._grace:
            self._grace -= 1
        elif found := [
            (at + len(stop), at, stop)
            for stop in self._stops
            if (at := text.find(stop, max(old - len(stop) + 1, 0))) >= 0
        ]:
            end, start, self.stopped_at = min(found)  # the one that was complete first
            self.pieces.append(text[: end if self._keep_stop else start])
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
