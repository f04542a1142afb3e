"""Turns a `.cu` file into the one self-contained text that either compiler is given.

Local includes are inlined because CuPy's disk cache ignores the content of headers: an edited
header would otherwise run stale code. `#line` keeps messages pointing at the real files.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cupyengine.device.dtypes import DType, c_name
from cupyengine.device.source.host_code import has_host_code, without_host_code
from cupyengine.device.source.syntax import spaces
from cupyengine.errors import KernelError
from cupyengine.paths import CUDA_DIR

INCLUDE_DIR = CUDA_DIR / "include"

Defines = Mapping[str, int | float | str | DType]

_INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?P<local>[^"]+)"|<(?P<searched>[^>]+)>)')
_MOST_TEXT = 2**24
_PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_BRANCH_END = re.compile(r"\s*#\s*(else|endif)\b")
_LINE = re.compile(r'#line (\d+) (".*")')
_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?<=R")(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){1,4}'""", re.DOTALL
)


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    defines: dict[str, str]

    @property
    def options(self) -> tuple[str, ...]:
        return tuple(f"-D{name}={value}" for name, value in self.defines.items())

    def lines(self) -> Iterator[tuple[Path, int, str]]:
        """Each line, with the file that it came from and its number there. Literals are blank."""
        path, number = self.path, 1
        blanked = blank_comments(self.text, literals=True).split("\n")
        for line, code in zip(self.text.split("\n"), blanked, strict=True):
            if match := _LINE.fullmatch(line):
                path, number = Path(json.loads(match[2])), int(match[1])
            else:
                yield path, number, line if line.lstrip().startswith("#") else code
                number += 1


def load_program(path: Path, include_dirs: Sequence[Path] = ()) -> Source:
    """Reads all of `path`, host code too, with the includes inlined that are local or in `include_dirs`."""
    return Source(path, _inline(path, (), include_dirs), {})


def load_source(path: Path, defines: Defines, include_dirs: Sequence[Path] = ()) -> Source:
    """Reads the device code of `path` behind the prelude, with its local includes inlined."""
    text = _inline(path, (), include_dirs)
    if has_host_code(text):
        text = without_host_code(text, blank_comments(text, literals=True))
        if re.search(r"\bstd\b", text):
            text = _inline(INCLUDE_DIR / "standard.cuh", ()) + text
    text = _inline(INCLUDE_DIR / "prelude.cuh", ()) + text
    return Source(path, text, {name: _spell(value) for name, value in sorted(defines.items())})


def blank_comments(text: str, *, literals: bool = False) -> str:
    """Replaces comments, and literals if asked, by spaces. Every offset and line stays in place."""

    def blank(match: re.Match[str]) -> str:
        if match[0][0] == "/":
            return spaces(match[0])
        return match[0][0] + spaces(match[0][1:-1]) + match[0][0] if literals else match[0]

    return _COMMENT_OR_LITERAL.sub(blank, text)


def first_errors(log: str, most: int = 3) -> str:
    """The lines of a compiler's log that say what is wrong and where."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\berror\b\s*(#[\w-]+)?:|undefined reference", line)]
    return "\n".join(f"  {line[:400]}" for line in (errors or lines)[:most])


def _spell(value: int | float | str | DType) -> str:
    if isinstance(value, np.dtype):
        return c_name(value)
    return str(int(value) if isinstance(value, bool) else value)


def _inline(path: Path, including: tuple[Path, ...], include_dirs: Sequence[Path] = ()) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise KernelError(f"cannot read {path}: {error.strerror}") from None

    def at(line: int) -> str:
        return f"#line {line} {json.dumps(str(path), ensure_ascii=False)}"

    out, once = [at(1)], False
    for number, line in enumerate(blank_comments(text).split("\n"), start=1):
        if (match := _INCLUDE.match(line)) and (header := _find(match, path, include_dirs)):
            if header != path and header not in including:
                out.append(_inline(header, (*including, path), include_dirs))
            out.append(at(number + 1))
        elif _PRAGMA_ONCE.match(line):
            once = True
            out.append("")
        else:
            out.append(line.rstrip())
            if _BRANCH_END.match(line):  # a skipped branch skips the `#line`s inside it too
                out.append(at(number + 1))
    body = "\n".join(out) + "\n"
    if len(body) > _MOST_TEXT:
        raise KernelError(
            f"{path} is above {_MOST_TEXT // 2**20} MiB with its headers, which is too large to check"
        )
    if not once:
        return body
    guard = "ONCE_" + hashlib.sha256(bytes(path)).hexdigest()[:16]
    return f"#ifndef {guard}\n#define {guard}\n{body}#endif\n"


def _find(include: re.Match[str], includer: Path, include_dirs: Sequence[Path]) -> Path | None:
    folders = (includer.parent, *include_dirs, INCLUDE_DIR) if include["local"] else include_dirs
    candidates = (folder / (include["local"] or include["searched"]) for folder in folders)
    return next((path.resolve() for path in candidates if path.is_file()), None)
