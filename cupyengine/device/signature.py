"""Reads the parameters of a `__global__` function, and `__constant__` symbols, from source text."""

import re
from dataclasses import dataclass

from cupyengine.device.dtypes import BY_C_NAME, DType
from cupyengine.device.sources import Source, blank_comments
from cupyengine.errors import KernelError, unknown

_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__", "struct"}
_TYPE_WORDS = {"int", "long", "short", "char", "unsigned", "signed", "float", "double", "bool"}
_PARENS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # balanced, up to three deep
_ATTRIBUTE = rf"(?:__launch_bounds__|__maxnreg__|__attribute__|__align__|alignas)\s*{_PARENS}"
_KERNEL = re.compile(rf"\b__global__\b[\w\s]*?\b(\w+)\s*({_PARENS})\s*\{{")
_CONSTANT = re.compile(r"\b__constant__\b([\w\s:]+?)\b(\w+)\s*[\[;=]")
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
    def nbytes(self) -> int:
        return 8 if self.pointer or self.dtype is None else self.dtype.itemsize


@dataclass(frozen=True)
class Signature:
    name: str
    """As C++ would name the function, such as `lab::scale<float>`."""
    parameters: tuple[Parameter, ...]
    extern_c: bool
    constants: dict[str, DType | None]


def read_signature(source: Source, name: str) -> Signature:
    code = re.sub(_ATTRIBUTE, " ", blank_comments(source.text, literals=True))
    qualified, _, template_arguments = name.partition("<")
    plain = qualified.rpartition("::")[2].strip()
    kernels = list(_KERNEL.finditer(code))
    matches = [match for match in kernels if match[1] == plain]
    if not matches:
        raise KernelError(f"{source.path}: {unknown('kernel', plain, {match[1] for match in kernels})}")
    if len({"".join(match[2].split()) for match in matches}) > 1:
        raise KernelError(f"{source.path}: kernel {plain!r} is defined with more than one signature")
    match = matches[0]
    head = re.split(r"[;{}]|^[ \t]*#.*$", code[: match.start()], flags=re.MULTILINE)[-1]

    aliases = _aliases(code[: match.start()])
    aliases.update({key: {value} for key, value in source.defines.items()})
    if template := re.search(r"\btemplate\s*<(.*)>", head, re.DOTALL):
        aliases.update(_bind_template(source, name, template[1], template_arguments.rpartition(">")[0]))

    where = f"{source.path}: kernel {name}"
    declarations = [text for text in _split(match[2][1:-1]) if text != "void"]
    parameters = tuple(_parameter(text, index, aliases, where) for index, text in enumerate(declarations))
    constants = {
        found[2]: _element_type(_expand(found[1], aliases, where), vectors=True)
        for found in _CONSTANT.finditer(code)
    }
    return Signature(name, parameters, bool(re.search(r'\bextern\s*" "', head)), constants)


def _aliases(code: str) -> dict[str, set[str]]:
    aliases: dict[str, set[str]] = {}
    for pattern in _ALIASES:
        for match in pattern.finditer(code):
            if match["name"] not in BY_C_NAME:
                aliases.setdefault(match["name"], set()).add(" ".join(match["type"].split()))
    return aliases


def _bind_template(source: Source, name: str, declared: str, given: str) -> dict[str, set[str]]:
    arguments, bound = _split(given), {}
    for index, text in enumerate(_split(declared)):
        head, _, default = text.partition("=")
        if index >= len(arguments) and not default:
            raise KernelError(f"{source.path}: kernel {name} is a template; name it with its <{declared}>")
        bound[head.split()[-1]] = {arguments[index] if index < len(arguments) else default}
    return bound


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside any brackets."""
    parts, depth, start = [], 0, 0
    for index, char in enumerate(text):
        depth += (char in "(<[") - (char in ")>]")
        if char == "," and depth == 0:
            parts.append(text[start:index])
            start = index + 1
    return [" ".join(part.split()) for part in (*parts, text[start:]) if part.strip()]


def _parameter(text: str, index: int, aliases: dict[str, set[str]], where: str) -> Parameter:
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


def _expand(text: str, aliases: dict[str, set[str]], where: str) -> list[str]:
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
