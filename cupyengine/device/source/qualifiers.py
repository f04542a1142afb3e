"""Finds what nvcc would refuse for a wrong `__global__` or `__device__`, which a host compiler never sees.

It goes by names, and a doubt is settled in the file's favour: it passes over overloads that differ,
members, lambdas, macros, and code under an `#if`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cupyengine.device.source.sources import Source
from cupyengine.device.source.syntax import WORD, Syntax, find, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

HOST, DEVICE, KERNEL, EITHER = "host", "device", "kernel", "either"

_HOST_CALLS = re.compile(r"s?rand|exit|fprintf|puts|f?scanf|fopen|cudaMemcpy|cudaDeviceSynchronize")
_HOST_STREAM = re.compile(r"\b(cout|cerr)\s*<<")
# A file may define these for the host, and its kernels still get CUDA's own.
_BUILT_IN = re.compile(
    r"swap|f?(min|max|abs|mod|ma)f?|(sqrt|rsqrt|exp|log|pow|sin|cos|tan|erf|floor|ceil|round)\w?f?"
)
_DIRECTIVE = re.compile(r"\s*#\s*(if|endif)")


def misplaced_call(source: Source) -> str | None:
    """The first fault, with its place."""
    lines = list(source.lines())
    syntax, depth, conditional = Syntax("\n".join(line for _, _, line in lines)), 0, set()
    for row, (_, _, line) in enumerate(lines):
        if directive := _DIRECTIVE.match(line):
            depth += 1 if directive[1] == "if" else -1
        if depth:
            conditional.add(row)
    for offset, problem in _faults(syntax):
        if (row := syntax.code.count("\n", 0, offset)) not in conditional:
            return f"{lines[row][0].name}:{lines[row][1]}: nvcc would refuse this: {problem}"
    return None


def _faults(syntax: Syntax) -> Iterator[tuple[int, str]]:
    """Each with its offset."""
    declared = [
        (node, _name(node.child_by_field_name("declarator")), _head(syntax, node))
        for node in find(syntax.root, "function_declarator", outside="compound_statement")
    ]
    homes: dict[str, set[str]] = {}
    for _, name, head in declared:
        homes.setdefault(name, set()).add(_home(head))
    classes = find(syntax.root, "struct_specifier", "class_specifier", "union_specifier")
    types = {text_of(*node.children_by_field_name("name")).partition("<")[0] for node in classes}
    known = {name: next(iter(found)) for name, found in homes.items() if len(found) == 1}

    for node, name, head in declared:
        if _home(head) == KERNEL and head & {"int", "float", "double", "bool"} and "void" not in head:
            yield node.start_byte, f"the kernel {name} must return void; give it a pointer to write to"
        function = node.parent
        while function and function.type.endswith("_declarator"):  # such as of a returned pointer
            function = function.parent
        body = function and function.child_by_field_name("body")
        if not (function and body) or function.has_error or known.get(name, EITHER) == EITHER:
            continue
        if known[name] != HOST and (stream := _HOST_STREAM.search(syntax.code, *body.byte_range)):
            yield stream.start(), f"{name} runs on the device, which has no {stream[1]}; use printf"
        calls = [
            (call, _name(call.child_by_field_name("function")))
            for call in find(body, "call_expression", outside="lambda_expression")
        ]
        mentions, called = Counter(WORD.findall(text_of(function))), Counter(name for _, name in calls)
        for call, callee in calls:
            if callee in homes and text_of(call).startswith(
                "std::"
            ):  # such as std::fill, beside a kernel of that name
                continue
            # A name that is not only called here may be a parameter's or a variable's.
            if callee in types or callee in syntax.macros or mentions[callee] != called[callee]:
                continue
            home = known.get(
                callee, HOST if callee not in homes and _HOST_CALLS.fullmatch(callee) else EITHER
            )
            launched = any(child.type == "kernel_call_syntax" for child in call.children)
            if problem := _refusal(name, known[name], callee, home, launched, own=callee in homes):
                yield call.start_byte, problem


def _refusal(caller: str, place: str, callee: str, home: str, launched: bool, *, own: bool) -> str | None:
    if launched and home in (HOST, DEVICE):
        return f"{callee} is launched, so it must be __global__"
    if home == KERNEL and not launched:
        return f"{callee} is a kernel, so it must be launched with <<<grid, block>>>"
    if place == HOST and home == DEVICE and not _BUILT_IN.fullmatch(callee):
        return f"{caller} runs on the host, but calls {callee}, which is __device__; add __host__ to that"
    if place != HOST and home == HOST and not _BUILT_IN.fullmatch(callee):
        mend = "; mark that __device__" if own else ""
        return f"{caller} runs on the device, but calls {callee}, which is the host's{mend}"
    return None


def _name(node: "Node | None") -> str:
    """Without its namespace or template arguments. Empty if it is no plain name."""
    while node and node.type in ("qualified_identifier", "template_function"):
        node = node.child_by_field_name("name")
    return text_of(node) if node and node.type in ("identifier", "field_identifier") else ""


def _head(syntax: Syntax, declarator: "Node") -> set[str]:
    """The words before a function's name. The parser may lose one that a macro hides, so this is by text."""
    start = max(syntax.code.rfind(mark, 0, declarator.start_byte) for mark in ";{}")
    return syntax.words(syntax.code[start + 1 : declarator.start_byte])


def _home(head: set[str]) -> str:
    if "__global__" in head:
        return KERNEL
    hidden = any("DEVICE" in word for word in head)  # by a macro, perhaps of a header that was not read
    if hidden or "constexpr" in head or {"__host__", "__device__"} <= head:
        return EITHER
    return DEVICE if "__device__" in head else HOST
