"""Finds the variables that CUDA's keywords declare: `__constant__`, `__shared__` and the like."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cupyengine.device.dtypes import DType
from cupyengine.device.source.c_types import Types, name_and_type
from cupyengine.device.source.declarations import Declaration, Declarations, declarations, expand
from cupyengine.device.source.sources import Source
from cupyengine.device.source.syntax import find, parse, text_of
from cupyengine.errors import KernelError

if TYPE_CHECKING:
    from tree_sitter import Node

ON_DEVICE = ("__device__", "__managed__", "__shared__", "__constant__")


@dataclass(frozen=True)
class DeviceVariable:
    source: Source
    name: str
    offset: int
    type_words: list[str]

    def dtype(self, *, vectors: bool) -> DType | None:
        """Of its elements, where that is certain."""
        try:
            return Types(self.source, self.offset).element(self.type_words, self.name, vectors=vectors)
        except KernelError:
            return None


def list_variables(source: Source, *keywords: str) -> list[DeviceVariable]:
    """Those that are declared with any of the keywords, in the order of the text."""
    code, found = declarations(source), []
    for declaration in {each for keyword in keywords for each in code.containing(keyword)}:
        text = expand(declaration.text, code.macros(declaration.start))
        for specifiers, declarator in _declarators(parse(text + ";")):
            if name := name_and_type(declarator)[0]:
                found.append(DeviceVariable(source, name, declaration.start, name_and_type(*specifiers)[1]))
    return sorted(found, key=lambda variable: variable.offset)


def list_constants(source: Source) -> set[str]:
    return {variable.name for variable in list_variables(source, "__constant__")}


def with_dynamic_shared(text: str) -> str:
    """`extern __shared__ float tile[];` becomes a pointer to the emulator's buffer. Lines stay in place."""
    for declaration in (
        reversed(list(Declarations(text).containing("__shared__"))) if "extern" in text else ()
    ):
        if "extern" in declaration.text.split() and (pointers := list(_pointers(declaration))):
            lines = text[declaration.start : declaration.end].split("\n")[:-1]
            breaks = "".join("\\\n" if line.endswith("\\") else "\n" for line in lines)
            text = text[: declaration.start] + "; ".join(pointers) + breaks + text[declaration.end :]
    return text


def _pointers(declaration: Declaration) -> Iterator[str]:
    for specifiers, declarator in _declarators(declaration.tree):
        name = name_and_type(declarator)[0]
        stars, _, sizes = text_of(declarator).replace(" ", "").partition(f"{name}[]")
        words = [text for text in map(text_of, specifiers) if text not in ("extern", *ON_DEVICE)]
        yield f"auto* const {name} = (std::add_pointer_t<{' '.join(words)}{stars}{sizes}>)emu_dynamic_shared"


def _declarators(tree: "Node") -> Iterator[tuple[list["Node"], "Node"]]:
    """Each variable's, with the specifiers that they share."""
    for node in find(tree, "declaration"):
        declarators = node.children_by_field_name("declarator")
        specifiers = [child for child in node.children if child.end_byte <= declarators[0].start_byte]
        for declarator in declarators:
            function = next(find(declarator, "function_declarator"), None)
            if not function or function.children[0].type == "parenthesized_declarator":
                yield specifiers, declarator
