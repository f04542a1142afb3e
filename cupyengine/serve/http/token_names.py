"""How single tokens are shown beside their log-probabilities."""

import re

from cupyengine.tokenizer.tokenizer import Tokenizer

# Byte-level BPE spells each visible Latin-1 byte as itself, and the others, in order, from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(256)).difference(_VISIBLE)))
}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class TokenNames:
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
