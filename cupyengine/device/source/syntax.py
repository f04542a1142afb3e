"""CUDA source as a syntax tree. It is parsed without its directives, and a macro counts for its words."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
WORD = re.compile(r"[A-Za-z_]\w*")

_MACRO = re.compile(r"\s*#\s*define\s+(\w+)(.*)", re.DOTALL)


class Syntax:
    def __init__(self, code: str) -> None:
        """`code` has its comments and literals blank. A node's offsets are its offsets there."""
        import tree_sitter_cuda
        from tree_sitter import Language, Parser

        self.macros: dict[str, set[str]] = {}
        for directive in DIRECTIVE.finditer(code):
            if macro := _MACRO.match(directive[0]):
                self.macros.setdefault(macro[1], set()).update(WORD.findall(macro[2]))
        self.code = DIRECTIVE.sub(lambda match: spaces(match[0]), code)
        parser = Parser(Language(tree_sitter_cuda.language()))
        self.root = parser.parse(self.code.encode("ascii", "replace")).root_node  # a byte a character

    def text(self, node: "Node") -> str:
        return self.code[node.start_byte : node.end_byte]

    def words(self, text: str) -> set[str]:
        """With those that its macros stand for."""
        words = set(WORD.findall(text))
        while more := {word for name in words & self.macros.keys() for word in self.macros[name]} - words:
            words |= more
        return words


def find(node: "Node", kind: str, outside: str) -> Iterator["Node"]:
    """In the order of the text, the nodes of this kind that are in no node of the kind `outside`."""
    todo = [node]
    while todo:
        if (node := todo.pop()).type == kind:
            yield node
        if node.type != outside:
            todo += reversed(node.named_children)


def spaces(text: str) -> str:
    """Every line keeps its number."""
    return re.sub(r"[^\n]", " ", text)
