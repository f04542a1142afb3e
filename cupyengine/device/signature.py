"""Reads the parameters of a `__global__` function, and `__constant__` symbols, from source text."""

import re
from dataclasses import dataclass, field

from cupyengine.device.dtypes import BY_C_NAME, DType
from cupyengine.device.sources import Source, blank_comments
from cupyengine.errors import KernelError, unknown

_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__", "struct"}
_TYPE_WORDS = {"int", "long", "short", "char", "unsigned", "signed", "float", "double", "bool"}
_PARENS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # balanced, up to three deep
_ATTRIBUTE = rf"(?:__launch_bounds__|__maxnreg__|__attribute__|__align__|alignas)\s*{_PARENS}"
_KERNEL = re.compile(rf"\b__global__\b[\w\s]*?\b(\w+)\s*({_PARENS})\s*\{{")
_BRACE = re.compile(r"(?:\bnamespace\s+([\w:]+)\s*)?\{|\}")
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
    def read_only(self) -> bool:
        """Whether it points to const."""
        return bool(re.search(r"\bconst\b[^*]*[*\[]", self.declaration))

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
    scopes: dict[str, list[str]] = field(default_factory=dict)
    """The namespaces round each constant."""

    def qualified(self, constant: str) -> str:
        return "::".join([*self.scopes[constant], constant])

    def mangled(self, constant: str) -> str:
        parts = [*self.scopes[constant], constant]
        return f"_ZN{''.join(f'{len(part)}{part}' for part in parts)}E" if parts[1:] else constant


def list_kernels(source: Source) -> dict[str, list[str]]:
    """Each kernel's full name, and the declarations of its template parameters."""
    code = _code(source)
    return {
        "::".join([*_scope(code, match), match[1]]): _split(_template(_head(code, match)))
        for match in _KERNEL.finditer(code)
    }


def names_an_instance(source: Source, arguments: str) -> bool:
    """Whether a kernel's template arguments, as host code wrote them, mean something in device code alone."""
    code = _code(source)
    local = {
        declared.partition("=")[0].split()[-1]
        for template in re.findall(r"\btemplate\s*<([^<>]+)>", code)
        for declared in _split(template)
    }
    words = set(re.findall(r"\b[A-Za-z_]\w*", arguments)) - BY_C_NAME.keys() - {"true", "false"}
    return not words & local and words <= set(re.findall(r"\w+", code))


def list_constants(source: Source) -> set[str]:
    return {match[2] for match in _CONSTANT.finditer(_code(source))}


def host_parameters(source: Source, name: str) -> tuple[Parameter, ...] | None:
    """Of the host function `name`, or None if the file does not define it."""
    code = _code(source)
    if not (match := re.search(rf"\b({name})\s*({_PARENS})\s*\{{", code)):
        return None
    return _parameters(match, _aliases(code[: match.start()]), f"{source.path}: {name}")


def defines_function(source: Source, name: str) -> bool:
    return bool(re.search(rf"\b{name}\s*{_PARENS}\s*(try\s*|->\s*\w+\s*)?\{{", _code(source)))


def read_signature(source: Source, name: str) -> Signature:
    """A kernel's namespaces may be left out of `name` where that leaves no doubt."""
    code = _code(source)
    qualified, bracket, template_arguments = name.partition("<")
    plain = qualified.rpartition("::")[2].strip()
    kernels = list(_KERNEL.finditer(code))
    full_names = {match: "::".join([*_scope(code, match), match[1]]) for match in kernels}
    matches = [match for match in kernels if full_names[match] == qualified.strip()]
    matches = matches or [match for match in kernels if match[1] == plain]
    if not matches:
        raise KernelError(f"{source.path}: {unknown('kernel', plain, {match[1] for match in kernels})}")
    if len(choices := sorted({full_names[match] for match in matches})) > 1:
        raise KernelError(f"{source.path}: kernel {qualified!r} could be {' or '.join(choices)}")
    if len({"".join(match[2].split()) for match in matches}) > 1:
        raise KernelError(f"{source.path}: kernel {plain!r} is defined with more than one signature")
    match = matches[0]
    head = _head(code, match)

    aliases = _aliases(code[: match.start()])
    aliases.update({key: {value} for key, value in source.defines.items()})
    aliases.update(_bind_template(source, name, _template(head), template_arguments.rpartition(">")[0]))

    where = f"{source.path}: kernel {name}"
    symbols = list(_CONSTANT.finditer(code))
    return Signature(
        full_names[match] + bracket + template_arguments,
        _parameters(match, aliases, where),
        bool(re.search(r'\bextern\s*" "', head)),
        {found[2]: _element_type(_expand(found[1], aliases, where), vectors=True) for found in symbols},
        {found[2]: _scope(code, found) for found in symbols},
    )


def _code(source: Source) -> str:
    return re.sub(_ATTRIBUTE, " ", blank_comments(source.text, literals=True))


def _head(code: str, kernel: re.Match[str]) -> str:
    """What stands before `__global__` in its declaration."""
    head: str = re.split(r"[;{}]|^[ \t]*#.*$", code[: kernel.start()], flags=re.MULTILINE)[-1]
    return head


def _template(head: str) -> str:
    return match[1] if (match := re.search(r"\btemplate\s*<(.*)>", head, re.DOTALL)) else ""


def _scope(code: str, found: re.Match[str]) -> list[str]:
    """The named namespaces that are open where `found` starts."""
    opened: list[str | None] = []
    for brace in _BRACE.finditer(code, 0, found.start()) if "namespace" in code else ():
        opened = opened[:-1] if brace[0] == "}" else [*opened, brace[1]]
    return [part for name in opened if name for part in name.split("::")]


def _parameters(function: re.Match[str], aliases: dict[str, set[str]], where: str) -> tuple[Parameter, ...]:
    declarations = [text for text in _split(function[2][1:-1]) if text != "void"]
    return tuple(_parameter(text, index, aliases, where) for index, text in enumerate(declarations))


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
