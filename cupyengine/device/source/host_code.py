"""Leaves the host's half out of a `.cu` file written for nvcc, so that NVRTC can compile the rest.

What stays is the device code and whatever it names, directly or through macros. The rest becomes
spaces, so every line keeps its number.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cupyengine.device.source.syntax import DIRECTIVE, WORD, Syntax, spaces, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_DEVICE_HEADER = (
    r"(cuda_(fp16|bf16|fp8|pipeline\w*)|ptx_twins|mma|curand_kernel)\.h"
    r"|cooperative_groups|(cub|cuda|cute|cutlass)/"
)
_INCLUDE = r"^[ \t]*#[ \t]*include[ \t]*"
_HOST_INCLUDE = re.compile(rf'{_INCLUDE}(?:<(?!{_DEVICE_HEADER})|"(?!{_DEVICE_HEADER})).*', re.MULTILINE)
_HOST_SIGN = re.compile(
    rf"{_INCLUDE}<(?!{_DEVICE_HEADER})|{_INCLUDE}\"(solve|cuda|cuda_runtime|device_launch_parameters)\.h"
    r"|<\s*<\s*<|\bint\s+main\s*\(|\bcuda[A-Z]\w+\s*\(",
    re.MULTILINE,
)
_HOST_WORD = re.compile(r"std|string|vector|cout|cerr|new|delete|throw|malloc|free|rand|cuda[A-Z]\w+")
_ON_DEVICE = {"__global__", "__device__", "__constant__", "__shared__"}
_CONTAINERS = {"translation_unit", "declaration_list", "namespace_definition", "linkage_specification"}
_TYPES = {"struct_specifier", "class_specifier", "union_specifier", "enum_specifier"}
_NAMES_A_TYPE = {"enum_specifier", "type_definition", "alias_declaration"}


@dataclass
class _Item:
    """A declaration outside any function or class."""

    node: "Node"
    names: set[str]
    words: set[str]
    wanted: bool


def has_host_code(text: str) -> bool:
    return bool(_HOST_SIGN.search(text))


def without_host_code(text: str, code: str) -> str:
    """`code` is `text` with its literals blank."""
    syntax = Syntax(code)
    items = []
    for node in _declarations(syntax.root):
        words = syntax.words(own := text_of(node))
        wanted = bool(words & _ON_DEVICE) or own == ";"
        # A constant may be needed by a kernel's template arguments alone.
        plain = (_is_constant(node) or node.type in _NAMES_A_TYPE) and not set("(:*") & set(own)
        wanted |= plain and not any(map(_HOST_WORD.fullmatch, words))
        items.append(_Item(node, set(_names(node)) if _usable(node, words) else set(), words, wanted))

    dropped = []
    for item in items:
        for method in _methods(item.node):
            words = syntax.words(text_of(method))
            if not words & _ON_DEVICE and any(map(_HOST_WORD.fullmatch, words)):
                dropped.append(method)
    dropped += _unreached(items)
    for node in dropped:
        part = text[node.start_byte : node.end_byte]
        kept = {match.start(): match[0] for match in DIRECTIVE.finditer(part)}
        part = spaces(part)
        for start, directive_text in kept.items():
            part = part[:start] + directive_text + part[start + len(directive_text) :]
        text = text[: node.start_byte] + part + text[node.end_byte :]
    return _HOST_INCLUDE.sub("", text)


def _usable(node: "Node", words: set[str]) -> bool:
    """Of the host's functions and variables, a kernel can use only constants. Its own may share a name."""
    inner = node.named_children[-1] if node.type == "template_declaration" else node
    if inner.type == "function_definition":
        return "constexpr" in words
    if inner.type != "declaration" or node.children[0].type in _TYPES:
        return True
    constant = _is_constant(inner) and not any(map(_HOST_WORD.fullmatch, words - {"std"}))
    return constant and ("constexpr" in words or "std" not in words)


def _is_constant(node: "Node") -> bool:
    qualifiers = {text_of(child) for child in node.children if child.type == "type_qualifier"}
    return node.type == "declaration" and bool(qualifiers & {"const", "constexpr"})


def _unreached(items: list[_Item]) -> list["Node"]:
    needed = {word for item in items if item.wanted for word in item.words}
    while reached := [item for item in items if not item.wanted and item.names & needed]:
        for item in reached:
            item.wanted = True
            needed |= item.words
    return [item.node for item in items if not item.wanted]


def _declarations(node: "Node") -> Iterator["Node"]:
    body = node.child_by_field_name("body")
    if node.type not in _CONTAINERS or (body and body.type != "declaration_list"):
        yield node
        return
    for child in (body or node).named_children:
        yield from _declarations(child)


def _names(node: "Node") -> Iterator[str]:
    """What a declaration defines."""
    if node.type in ("identifier", "type_identifier", "field_identifier", "namespace_identifier"):
        yield text_of(node)
    elif node.type == "using_declaration":  # of the host's library, only what kernels may use exists
        words = WORD.findall(text_of(node))
        yield from ["__global__"] if words[1] == "namespace" and words[2:3] != ["std"] else []
    elif node.type in ("template_declaration", "linkage_specification", "reference_declarator"):
        yield from _names(node.named_children[-1])
    else:
        parts = [*node.children_by_field_name("declarator"), *node.children_by_field_name("name")]
        if (kind := node.child_by_field_name("type")) and kind.type in _TYPES:
            parts.append(kind)
        if node.type == "enum_specifier" and (body := node.child_by_field_name("body")):
            parts += body.named_children
        for part in parts:
            yield from _names(part)


def _methods(node: "Node") -> Iterator["Node"]:
    for child in node.named_children:
        if child.type == "function_definition" and node.type == "field_declaration_list":
            yield child
        elif child.type in _TYPES or child.type == "field_declaration_list":
            yield from _methods(child)
