"""How single tokens are shown beside their log-probabilities: their names, and their places in the text."""

import re
from collections.abc import Iterator, Sequence

from cupyengine.tokenizer.detokenizer import IncrementalDetokenizer
from cupyengine.tokenizer.tokenizer import Tokenizer

# Byte-level BPE spells each visible Latin-1 byte as itself, and the others, in order, from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(256)).difference(_VISIBLE)))
}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_SPACES = re.compile(rb"\s*")


class TokenNames:
    """Owns the name of each token that has been shown."""

    def __init__(self, tokenizer: Tokenizer | None) -> None:
        self.tokenizer = tokenizer
        self._known: dict[int, tuple[str, bytes]] = {}

    def __getitem__(self, token: int) -> tuple[str, bytes]:
        """Its name and its bytes. Part of a character is named by its bytes, as in `bytes:\\xe2\\x80`."""
        if token not in self._known:
            data = self._bytes(token)
            try:
                name = data.decode() or f"token_id:{token}"
            except UnicodeDecodeError:
                name = "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
            self._known[token] = name, data
        return self._known[token]

    def _bytes(self, token: int) -> bytes:
        if self.tokenizer is None:
            return b""
        text = self.tokenizer.continuation([token], special_tokens=True)
        if "\ufffd" in text:
            spelling = self.tokenizer.spelling(token)
            if byte := _FALLBACK_BYTE.fullmatch(spelling):
                return bytes.fromhex(byte[1])
            if set(spelling) <= _BYTES.keys():
                return bytes(_BYTES[letter] for letter in spelling)
        return text.encode()


def prompt_offsets(text: str, tokens: Sequence[int], names: TokenNames) -> Iterator[int]:
    """
    The character of `text` at which each token starts. Tokens are matched against the text, since a
    tokenizer may add some that are not in it, add or strip spaces, and normalise characters.
    """
    data, at, characters, unmatched = text.encode(), 0, 0, 0
    added = names.tokenizer.encode("") if names.tokenizer else []
    if not (added and list(tokens[: 2 * len(added)]) == 2 * added):  # else the text begins with BOS too
        added = []
    for place, token in enumerate(tokens):
        start, size = (at, 0) if place < len(added) else _locate(data, at, names[token][1], unmatched)
        unmatched = 0 if size else unmatched + len(names[token][1])
        characters += _count_characters(data[at:start])
        inside_character = start < len(data) and not _count_characters(data[start : start + 1])
        yield characters - inside_character
        at = start + size
        characters += _count_characters(data[start:at])


def _locate(data: bytes, at: int, piece: bytes, unmatched: int) -> tuple[int, int]:
    """Its start and size. After `unmatched` bytes of other tokens, it may be about that much further on."""
    after_spaces = _SPACES.match(data, at).end()  # type: ignore[union-attr]
    for start, wanted in ((at, piece), (at, piece.removeprefix(b" ")), (after_spaces, piece)):
        if data.startswith(wanted, start):
            return start, len(wanted)
    start = data.find(piece, at, at + 4 * min(unmatched, 256) + len(piece))
    return (at, 0) if start < 0 else (start, len(piece))


def _count_characters(data: bytes) -> int:
    return sum(byte & 0xC0 != 0x80 for byte in data)


class OutputOffsets:
    """Owns one choice's count of characters. It decodes as the engine does, but holds back no stop string."""

    def __init__(self, names: TokenNames, start: int, special_tokens: bool) -> None:
        self._names, self._characters = names, start
        self._text = (
            IncrementalDetokenizer(names.tokenizer, special_tokens=special_tokens)
            if names.tokenizer
            else None
        )

    def place(self, token: int) -> int:
        if self._text is None:
            return self._characters
        self._text.push(token)
        piece, name, before = self._text.pieces.pop(), self._names[token][0], self._characters
        self._characters += len(piece)
        # The piece may begin with a U+FFFD for earlier bytes that came to nothing.
        return self._characters - len(name) if piece.endswith(name) else before
