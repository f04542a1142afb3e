"""Finds the kernels, host functions and `__constant__` symbols in source text, with their signatures."""

import re
from dataclasses import dataclass, field

from cupyengine.device.dtypes import BY_C_NAME, DType
from cupyengine.device.source.declarations import (
    Aliases,
    Parameter,
    array_type,
    read_aliases,
    read_parameters,
    split_list,
)
from cupyengine.device.source.sources import Source, blank_comments
from cupyengine.errors import KernelError, unknown

_PARENS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # balanced, up to three deep
_ATTRIBUTE = rf"(?:__launch_bounds__|__maxnreg__|__attribute__|__align__|alignas)\s*{_PARENS}"
_KERNEL = re.compile(rf"\b__global__\b[\w\s]*?\b(\w+)\s*({_PARENS})\s*\{{")
_BRACE = re.compile(r"(?:\bnamespace\s+([\w:]+)\s*)?\{|\}")
_CONSTANT = re.compile(r"\b__constant__\b([\w\s:]+?)\b(\w+)\s*[\[;=]")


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
        "::".join([*_scope(code, match), match[1]]): split_list(_template(_head(code, match)))
        for match in _KERNEL.finditer(code)
    }


def names_an_instance(source: Source, arguments: str) -> bool:
    """Whether a kernel's template arguments, as host code wrote them, mean something in device code alone."""
    code = _code(source)
    local = {
        declared.partition("=")[0].split()[-1]
        for template in re.findall(r"\btemplate\s*<([^<>]+)>", code)
        for declared in split_list(template)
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
    return read_parameters(match[2][1:-1], read_aliases(code[: match.start()]), f"{source.path}: {name}")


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

    aliases = read_aliases(code[: match.start()])
    aliases.update({key: {value} for key, value in source.defines.items()})
    aliases.update(_bind_template(source, name, _template(head), template_arguments.rpartition(">")[0]))

    where = f"{source.path}: kernel {name}"
    symbols = list(_CONSTANT.finditer(code))
    return Signature(
        full_names[match] + bracket + template_arguments,
        read_parameters(match[2][1:-1], aliases, where),
        bool(re.search(r'\bextern\s*" "', head)),
        {found[2]: array_type(found[1], aliases, where) for found in symbols},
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


def _bind_template(source: Source, name: str, declared: str, given: str) -> Aliases:
    arguments, bound = split_list(given), {}
    for index, text in enumerate(split_list(declared)):
        head, _, default = text.partition("=")
        if index >= len(arguments) and not default:
            raise KernelError(f"{source.path}: kernel {name} is a template; name it with its <{declared}>")
        bound[head.split()[-1]] = {arguments[index] if index < len(arguments) else default}
    return bound
