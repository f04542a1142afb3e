"""Reads C++ types as far as a launch needs: a name, whether it is a pointer, and its element type."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cupyengine.device.dtypes import BY_C_NAME, DType
from cupyengine.device.source.declarations import declarations, expand
from cupyengine.device.source.sources import Source
from cupyengine.device.source.syntax import find, items, parse, text_of
from cupyengine.errors import KernelError

if TYPE_CHECKING:
    from tree_sitter import Node

_QUALIFIERS = {
    *("const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__", "struct"),
    *("static", "extern", "__device__", "__constant__", "__shared__", "__managed__"),
}
_NOT_OF_THE_TYPE = {"size", "default_value", "value", "scope", "parameters", "arguments"}


@dataclass(frozen=True)
class Parameter:
    name: str
    declaration: str
    pointer: bool
    dtype: DType | None
    """Of the scalar, or of the array's elements. None where any array will do, as for `void*`."""
    read_only: bool
    """Whether it points to const."""


class Types:
    """Owns what each macro, typedef and template parameter may stand for, at one place in a source."""

    def __init__(self, source: Source, offset: int) -> None:
        found = declarations(source)
        macros = found.macros(offset) | {name: {value} for name, value in source.defines.items()}
        self._macros = {
            name: {""} if len(bodies) > 1 and {*" ".join(bodies).split()} <= _QUALIFIERS else bodies
            for name, bodies in macros.items()
            if name not in BY_C_NAME
        }
        self._aliases = dict(self._macros)
        for keyword in ("typedef", "using"):
            for declaration in found.containing(keyword, from_word=True):
                if declaration.start < offset and not set("<([") & set(declaration.text):
                    for name, meaning in _aliases(parse(f"{self.expand(declaration.text)};").children[0]):
                        if name not in BY_C_NAME and name not in source.defines:
                            self._aliases[name] = self._aliases.get(name, set()) | {meaning}

    def bind(self, name: str, meaning: str) -> None:
        self._aliases[name] = {meaning}

    def expand(self, text: str) -> str:
        return expand(text, self._macros)

    def parameters(self, listed: "Node", where: str) -> tuple[Parameter, ...]:
        nodes = [item for item in items(listed) if text_of(*item) != "void"]
        return tuple(self._parameter(item, index, where) for index, item in enumerate(nodes))

    def element(self, words: Sequence[str], where: str, *, vectors: bool) -> DType | None:
        """With `vectors`, a `float4` holds floats."""
        words = [word for word in self._resolve(words, where, set()) if word not in ("*", "[")]
        if len(words) > 1:  # `unsigned long int` is `unsigned long`
            words = [word for word in words if word not in ("int", "signed")] or ["int"]
        name = " ".join(sorted(words, key=lambda word: word != "unsigned"))
        if name not in BY_C_NAME and vectors and name[-1:] in ("2", "3", "4"):
            name = name[:-1]
        return BY_C_NAME.get(name)

    def _parameter(self, nodes: list["Node"], index: int, where: str) -> Parameter:
        name, written = name_and_type(*nodes)
        words, text = self._resolve(written, where, set()), text_of(*nodes)
        stars = words.count("*") + ("[" in words)
        dtype = self.element(words, where, vectors=stars > 0) if stars < 2 else None
        if {"&", "&&"} & set(words) or (not stars and dtype is None):
            raise KernelError(f"{where}: parameter `{text}` is neither a pointer nor a number")
        last = max((at for at, word in enumerate(written) if word in ("*", "[")), default=0)
        return Parameter(name or f"#{index + 1}", text, stars > 0, dtype, "const" in written[:last])

    def _resolve(self, words: Sequence[str], where: str, within: set[str]) -> list[str]:
        resolved = []
        for word in words:
            if word in self._aliases and word not in within:
                meaning, *others = self._aliases[word]
                if others:
                    raise KernelError(
                        f"{where}: the type {word} has several definitions; pass one as a define"
                    )
                parts = [part for part in re.findall(r"\w*::|\w+|[*&]", meaning) if not part.endswith("::")]
                resolved += self._resolve(parts, where, within | {word})
            elif word not in _QUALIFIERS:
                resolved.append(word)
        return resolved


def name_and_type(*nodes: "Node") -> tuple[str, list[str]]:
    """The name that a declaration introduces, if any, and the words of its type, with `*`, `&` and `[`."""
    tokens = [token for node in nodes for token in _tokens(node)]
    names = [token for token in tokens if token.type == "identifier"][-1:]
    return text_of(*names), [text_of(token) for token in tokens if token not in names]


def template_arguments(listed: str) -> list[str]:
    """Splits `<float, 4>`."""
    found = find(parse(f"using instance = name{listed};"), "template_argument_list")
    return [text_of(*item) for item in items(arguments)] if (arguments := next(found, None)) else []


def _tokens(node: "Node") -> Iterator["Node"]:
    if not node.children and node.type not in ("(", ")", "]", "=", "::") and not node.is_missing:
        yield node
    for index, child in enumerate(node.children):
        if node.field_name_for_child(index) not in _NOT_OF_THE_TYPE:
            yield from _tokens(child)


def _aliases(node: "Node") -> Iterator[tuple[str, str]]:
    if not (kind := node.child_by_field_name("type")):
        return
    if node.type == "alias_declaration":
        yield text_of(*node.children_by_field_name("name")), text_of(kind)
    for declarator in node.children_by_field_name("declarator"):
        *stars, name = map(text_of, _tokens(declarator))
        yield name, " ".join([text_of(kind), *stars])
