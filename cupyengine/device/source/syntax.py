"""CUDA source as a syntax tree. tree-sitter is the one parser; patterns only find tokens and directives.

A whole file is parsed without its directives, and a macro counts for its words. Where one declaration is
wanted, `declarations.py` parses that alone.
"""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
MACRO = re.compile(r"\s*#\s*define\s+(?P<name>\w+)(?P<parameters>\([^)]*\))?(?P<body>.*)", re.DOTALL)
WORD = re.compile(r"[A-Za-z_]\w*")


class Syntax:
    """Owns the tree of a whole file."""

    def __init__(self, code: str) -> None:
        """`code` has its comments and literals blank. A node's offsets are its offsets there."""
        self.macros: dict[str, set[str]] = {}
        for directive in DIRECTIVE.finditer(code):
            if macro := MACRO.match(directive[0]):
                self.macros.setdefault(macro["name"], set()).update(WORD.findall(macro["body"]))
        self.code = DIRECTIVE.sub(lambda match: spaces(match[0]), code)
        self.root = parse(self.code)

    def words(self, text: str) -> set[str]:
        """With those that its macros stand for."""
        words = set(WORD.findall(text))
        while more := {word for name in words & self.macros.keys() for word in self.macros[name]} - words:
            words |= more
        return words


def parse(code: str) -> "Node":
    from tree_sitter import Parser

    return Parser(_language()).parse(code.encode("ascii", "replace")).root_node  # a byte a character


def text_of(*nodes: "Node") -> str:
    """On one line."""
    return " ".join(b" ".join(node.text or b"" for node in nodes).decode().split())


def find(node: "Node", *kinds: str, outside: str = "") -> Iterator["Node"]:
    """In the order of the text, the nodes of these kinds that are in no node of the kind `outside`."""
    todo = [node]
    while todo:
        if (node := todo.pop()).type in kinds:
            yield node
        if node.type != outside:
            todo += reversed(node.named_children)


def items(listed: "Node") -> list[list["Node"]]:
    """Of a list in brackets. An item is several nodes where an unknown macro has confused the parser."""
    found: list[list[Node]] = [[]]
    for child in listed.children[1:-1]:
        if child.type == ",":
            found.append([])
        else:
            found[-1].append(child)
    return [item for item in found if item]


def spaces(text: str) -> str:
    """Every line keeps its number."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


@functools.cache
def _language() -> "Language":
    import tree_sitter_cuda
    from tree_sitter import Language

    return Language(tree_sitter_cuda.language())
