"""Reads C++ declarations as far as a launch needs: a name, whether it is a pointer, and its element type."""

import re
from dataclasses import dataclass

from cupyengine.device.dtypes import BY_C_NAME, DType
from cupyengine.errors import KernelError

Aliases = dict[str, set[str]]
"""What each macro, typedef or template parameter may stand for."""

_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__", "struct"}
_TYPE_WORDS = {"int", "long", "short", "char", "unsigned", "signed", "float", "double", "bool"}
_ALIASES = (
    re.compile(r"^[ \t]*#[ \t]*define[ \t]+(?P<name>\w+)[ \t]+(?P<type>[\w \t:*]+)$", re.MULTILINE),
    re.compile(r"\busing\s+(?P<name>\w+)\s*=\s*(?P<type>[\w\s:*]+);"),
    re.compile(r"\btypedef\s+(?P<type>[\w\s:*]+?)\s*\b(?P<name>\w+)\s*;"),
)


@dataclass(frozen=True)
class Parameter:
    name: str
    declaration: str
    pointer: bool
    dtype: DType | None
    """Of the scalar, or of the array's elements. None where any array will do, as for `void*`."""

    @property
    def read_only(self) -> bool:
        """Whether it points to const."""
        return bool(re.search(r"\bconst\b[^*]*[*\[]", self.declaration))


def read_parameters(listed: str, aliases: Aliases, where: str) -> tuple[Parameter, ...]:
    declarations = [text for text in split_list(listed) if text != "void"]
    return tuple(_parameter(text, index, aliases, where) for index, text in enumerate(declarations))


def read_aliases(code: str) -> Aliases:
    aliases: Aliases = {}
    for pattern in _ALIASES:
        for match in pattern.finditer(code):
            if match["name"] not in BY_C_NAME:
                aliases.setdefault(match["name"], set()).add(" ".join(match["type"].split()))
    return aliases


def split_list(text: str) -> list[str]:
    """Splits at the commas that are outside any brackets."""
    parts, depth, start = [], 0, 0
    for index, char in enumerate(text):
        depth += (char in "(<[") - (char in ")>]")
        if char == "," and depth == 0:
            parts.append(text[start:index])
            start = index + 1
    return [" ".join(part.split()) for part in (*parts, text[start:]) if part.strip()]


def array_type(text: str, aliases: Aliases, where: str) -> DType | None:
    """Of the elements of a variable whose type is written as `text`."""
    return _element_type(_expand(text, aliases, where), vectors=True)


def _parameter(text: str, index: int, aliases: Aliases, where: str) -> Parameter:
    declared, brackets, _ = text.partition("=")[0].partition("[")
    words = [word for word in re.findall(r"[\w:]+|[*&]", declared) if word not in _QUALIFIERS]
    named = len(words) > 1 and words[-1] not in _TYPE_WORDS | {"*", "&"}
    name = words.pop() if named else f"#{index + 1}"
    words = _expand(" ".join(words), aliases, where)
    stars = words.count("*") + bool(brackets)
    dtype = _element_type(words, vectors=stars > 0) if stars < 2 else None
    if "&" in words or (not stars and dtype is None):
        raise KernelError(f"{where}: parameter `{text}` is neither a pointer nor a number")
    return Parameter(name, text, stars > 0, dtype)


def _expand(text: str, aliases: Aliases, where: str) -> list[str]:
    """The words of a type, with macros, typedefs and template parameters replaced."""
    words = []
    for word in re.findall(r"\w+|[*&]", re.sub(r"\w*::", "", text)):
        if word in aliases:
            if len(aliases[word]) > 1:
                raise KernelError(f"{where}: the type {word} has several definitions; pass one as a define")
            rest = {key: value for key, value in aliases.items() if key != word}
            words += _expand(next(iter(aliases[word])), rest, where)
        elif word not in _QUALIFIERS:
            words.append(word)
    return words


def _element_type(words: list[str], *, vectors: bool) -> DType | None:
    words = [word for word in words if word not in ("*", "static", "__device__")]
    if len(words) > 1:  # `unsigned long int` is `unsigned long`
        words = [word for word in words if word not in ("int", "signed")] or ["int"]
    name = " ".join(sorted(words, key=lambda word: word != "unsigned"))
    if name not in BY_C_NAME and vectors and name[-1:] in ("2", "3", "4"):  # a `float4*` takes floats
        name = name[:-1]
    return BY_C_NAME.get(name)
