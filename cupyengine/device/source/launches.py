"""Rewrites `kernel<<<grid, block>>>(...)` as C++, for `cuda/emulator/host/launch.h`.

This goes by tokens, since a launch is often inside a macro, which a parser leaves as plain text.
"""

import re

from cupyengine.device.source.sources import blank_comments

# Some editors put spaces between the brackets, and nvcc accepts that.
_LAUNCH = re.compile(r"(<\s*<\s*<)[^;]*?(>\s*>\s*>)(?=[\s\\]*\()")
_NAME = re.compile(r"(?:\w+\s*(?:::|\.|->|##)\s*|::\s*)*\w+\Z")
_OPENERS = {">": "<", "]": "[", ")": "("}
_SPACE = " \t\n\\"


def rewrite_launches(text: str) -> str:
    """Every line keeps its number."""
    code = blank_comments(text, literals=True)
    for launch in reversed(list(_LAUNCH.finditer(code))):
        start = _callee_start(code, launch.start())
        callee, sizes = text[start : launch.start()], text[launch.end(1) : launch.start(2)]
        if callee.strip() != "operator":
            lines = ["\n" * launch[part].count("\n") for part in (1, 2)]
            text = f"{text[:start]}EMU_KERNEL({callee})({lines[0]}{sizes}{lines[1]}){text[launch.end() :]}"
    return text


def _callee_start(code: str, end: int) -> int:
    """Steps back over template arguments, an index or parentheses, and then over a name."""
    end = len(code[:end].rstrip(_SPACE))
    while end and (closer := code[end - 1]) in _OPENERS:
        depth = 0
        while end := end - 1:
            depth += (code[end] == closer) - (code[end] == _OPENERS[closer])
            if not depth:
                break
        if closer == ")":
            return end
        end = len(code[:end].rstrip(_SPACE))
    name = _NAME.search(code, max(end - 200, 0), end)
    return name.start() if name else end
