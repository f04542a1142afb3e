"""Finds declarations by a word that they contain, and parses each by itself.

This does a preprocessor's job, not a parser's: it blanks directives and matches brackets, and tree-sitter
reads all the grammar. Given a whole file, tree-sitter loses a kernel that is inside a macro or that follows
an `#if` with unbalanced braces, and takes three times as long.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cupyengine.device.source.sources import Source, blank_comments
from cupyengine.device.source.syntax import DIRECTIVE, MACRO, WORD, parse, spaces

if TYPE_CHECKING:
    from tree_sitter import Node

_ATTRIBUTE = re.compile(r"(?:__(?:launch_bounds|maxnreg|cluster_dims|attribute|align)__|alignas)\s*\(")
_PUNCTUATION = re.compile(r"[(){};]")
_BRACE = re.compile(r"namespace\s+([\w:]+)\s*\{|[{}]")
_TYPE_LIKE = re.compile(r"([A-Za-z_:][\w\s:*]*)?")
_UNDEF = re.compile(r"\s*#\s*undef\s+(\w+)")


@dataclass(frozen=True)
class Declaration:
    start: int
    end: int
    """Of the `;` or the `{` that follows it."""
    text: str
    has_body: bool

    @property
    def tree(self) -> "Node":
        return parse(self.text + ("{}" if self.has_body else ";"))


class Declarations:
    """Owns a source's code, with comments, literals, attributes and directives blank, and its macros."""

    def __init__(self, text: str) -> None:
        self._macros: list[tuple[int, str, str | None]] = []
        code = DIRECTIVE.sub(self._directive, blank_comments(text, literals=True) + "\n")
        code = code.replace("\0\n", ";")  # a macro's body ends with its line
        for attribute in _ATTRIBUTE.finditer(code):
            start, end = attribute.start(), _closing(code, attribute.end()) + 1
            code = code[:start] + spaces(code[start:end]) + code[end:]
        self.code = code

    def containing(self, word: str, *, from_word: bool = False) -> Iterator[Declaration]:
        """Also those where a macro stands for the word. `from_word` leaves out what precedes it."""
        words = [word, *(name for _, name, body in self._macros if body and word in body.split())]
        for offset in sorted(offset for each in set(words) for offset in self._offsets(each)):
            start, end = offset if from_word else self._start(offset), self._end(offset)
            if self.code[end : end + 1] in (";", "{"):
                yield Declaration(start, end, self.code[start:end], self.code[end] == "{")

    def macros(self, offset: int) -> dict[str, set[str]]:
        """What each macro that may be part of a type stands for there. `#if` can leave several choices."""
        found: dict[str, set[str]] = {}
        for at, name, body in self._macros:
            if at < offset:
                found[name] = set() if body is None else found.get(name, set()) | {body}
        return {name: bodies for name, bodies in found.items() if bodies}

    def scope(self, offset: int) -> list[str]:
        """The named namespaces that are open there."""
        opened: list[str | None] = []
        for brace in _BRACE.finditer(self.code, 0, offset) if "namespace" in self.code else ():
            opened = opened[:-1] if brace[0] == "}" else [*opened, brace[1]]
        return [part for name in opened if name for part in name.split("::")]

    def _directive(self, directive: re.Match[str]) -> str:
        """Keeps only the body of a macro that holds code, as a statement of its own."""
        if undefined := _UNDEF.match(directive[0]):
            self._macros.append((directive.start(), undefined[1], None))
        elif macro := MACRO.match(directive[0]):
            body = macro["body"].replace("\\", " ")
            if not macro["parameters"] and _TYPE_LIKE.fullmatch(body.strip()):
                self._macros.append((directive.start(), macro["name"], " ".join(body.split())))
            elif "__" in body:
                return ";" + spaces(directive[0][1 : macro.start("body")]) + body + "\0"
        return spaces(directive[0])

    def _offsets(self, word: str) -> Iterator[int]:
        for match in re.finditer(rf"{word}\b", self.code):
            if not WORD.match(self.code[max(match.start() - 1, 0) : match.start()]):
                yield match.start()

    def _start(self, offset: int) -> int:
        """Past what a macro's call or a label has left before it."""
        start = max(self.code.rfind(mark, 0, offset) for mark in ";{}") + 1
        if (template := self.code.find("template", start, offset)) >= 0:
            return template
        head = self.code[start:offset].replace("::", "..")
        return offset - len(head[max(head.rfind(")"), head.rfind(":")) + 1 :].lstrip())

    def _end(self, offset: int) -> int:
        while mark := _PUNCTUATION.search(self.code, offset):
            initialiser = mark[0] == "{" and self.code[offset : mark.start()].rstrip().endswith("=")
            if mark[0] != "(" and not initialiser:
                return mark.start()
            offset = _closing(self.code, mark.end()) + 1
        return len(self.code)


def declarations(source: Source) -> Declarations:
    return _read(source.text)


_read = functools.lru_cache(maxsize=8)(Declarations)


def expand(text: str, macros: Mapping[str, set[str]]) -> str:
    """Replaces the macros that have one meaning."""

    def replace(word: re.Match[str]) -> str:
        if len(bodies := macros.get(word[0], ())) != 1 or text[word.end() :].lstrip().startswith("("):
            return word[0]
        return expand(next(iter(bodies)), {name: macros[name] for name in macros.keys() - {word[0]}})

    return WORD.sub(replace, text)


def _closing(code: str, inside: int) -> int:
    depth = 1
    for mark in _PUNCTUATION.finditer(code, inside):
        if not (depth := depth + (mark[0] in "({") - (mark[0] in ")}")):
            return mark.start()
    return len(code) - 1
