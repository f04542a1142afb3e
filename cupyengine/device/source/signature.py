"""Finds the kernels and the host functions in source text, with their signatures."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cupyengine.device.dtypes import BY_C_NAME, DType
from cupyengine.device.source.c_types import Parameter, Types, template_arguments
from cupyengine.device.source.declarations import Declaration, declarations, expand
from cupyengine.device.source.sources import Source
from cupyengine.device.source.syntax import WORD, find, items, parse, text_of
from cupyengine.device.source.variables import list_variables
from cupyengine.errors import KernelError, unknown

if TYPE_CHECKING:
    from tree_sitter import Node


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


@dataclass(frozen=True)
class _Function:
    """A definition."""

    name: str
    offset: int
    parameters: str
    template: list[list["Node"]]
    extern_c: bool


def list_kernels(source: Source) -> dict[str, list[str]]:
    """Each kernel's full name, and the declarations of its template parameters."""
    return {full: [text_of(*item) for item in kernel.template] for full, kernel in _kernels(source)}


def names_an_instance(source: Source, arguments: str) -> bool:
    """Whether a kernel's template arguments, as host code wrote them, mean something in device code alone."""
    code = declarations(source)
    local = {
        _template_parameter(item)[0]
        for declaration in code.containing("template", from_word=True)
        for item in _template(declaration.tree)
    }
    words = set(WORD.findall(arguments)) - BY_C_NAME.keys() - {"true", "false", "u", "U"}
    return not words & local and words <= set(WORD.findall(source.text))


def host_parameters(source: Source, name: str) -> tuple[Parameter, ...] | None:
    """Of the host function `name`, or None if the file does not define it."""
    if not (function := _definition(source, name)):
        return None
    return _parameters(function, Types(source, function.offset), f"{source.path}: {name}")


def defines_function(source: Source, name: str) -> bool:
    return _definition(source, name) is not None


def function_offset(source: Source, name: str) -> int:
    """Where its definition starts, or else 0."""
    found = _definition(source, name)
    return found.offset if found else 0


def read_signature(source: Source, name: str) -> Signature:
    """A kernel's namespaces may be left out of `name` where that leaves no doubt."""
    qualified, bracket, arguments = name.partition("<")
    plain = qualified.rpartition("::")[2].strip()
    kernels = list(_kernels(source))
    matches = [(full, kernel) for full, kernel in kernels if full == qualified.strip()]
    matches = matches or [(full, kernel) for full, kernel in kernels if kernel.name == plain]
    if not matches:
        raise KernelError(f"{source.path}: {unknown('kernel', plain, {each.name for _, each in kernels})}")
    if len(choices := sorted({full for full, _ in matches})) > 1:
        raise KernelError(f"{source.path}: kernel {qualified!r} could be {' or '.join(choices)}")
    if len({kernel.parameters.replace(" ", "") for _, kernel in matches}) > 1:
        raise KernelError(f"{source.path}: kernel {plain!r} is defined with more than one signature")
    full, kernel = matches[0]

    types, given = Types(source, kernel.offset), template_arguments(bracket + arguments)
    for index, (parameter, default) in enumerate(map(_template_parameter, kernel.template)):
        if index >= len(given) and not default:
            declared = ", ".join(text_of(*item) for item in kernel.template)
            raise KernelError(f"{source.path}: kernel {name} is a template; name it with its <{declared}>")
        types.bind(parameter, given[index] if index < len(given) else default)

    constants = list_variables(source, "__constant__")
    return Signature(
        full + bracket + arguments,
        _parameters(kernel, types, f"{source.path}: kernel {name}"),
        kernel.extern_c,
        {constant.name: constant.dtype(vectors=True) for constant in constants},
        {constant.name: declarations(source).scope(constant.offset) for constant in constants},
    )


def _kernels(source: Source) -> Iterator[tuple[str, _Function]]:
    """Each with its full name."""
    code = declarations(source)
    for declaration in code.containing("__global__"):
        if kernel := _function(declaration, expand(declaration.text, code.macros(declaration.start))):
            yield "::".join([*code.scope(kernel.offset), kernel.name]), kernel


def _definition(source: Source, name: str) -> _Function | None:
    found = (
        _function(each, f"void {each.text}") for each in declarations(source).containing(name, from_word=True)
    )
    return next((function for function in found if function and function.name == name), None)


def _function(declaration: Declaration, text: str) -> _Function | None:
    if not declaration.has_body:
        return None
    tree = parse(text + "{}")
    declarators = list(find(tree, "function_declarator", outside="parameter_list"))
    if not declarators or declarators[-1].children[0].type != "identifier":
        return None
    name, parameters = map(text_of, declarators[-1].children[:2])
    extern_c = any(find(tree, "linkage_specification"))
    return _Function(name, declaration.start, parameters, _template(tree), extern_c)


def _parameters(function: _Function, types: Types, where: str) -> tuple[Parameter, ...]:
    tree = parse(f"void function{types.expand(function.parameters)} {{}}")
    return types.parameters(next(find(tree, "parameter_list")), where)


def _template(tree: "Node") -> list[list["Node"]]:
    return items(listed) if (listed := next(find(tree, "template_parameter_list"), None)) else []


def _template_parameter(nodes: list["Node"]) -> tuple[str, str]:
    """Its name, and its default."""
    declared, _, default = text_of(*nodes).partition("=")
    return WORD.findall(declared)[-1], default.strip()
