"""What a command has said, and edits to the files that it has written."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from cupyengine.device.cuda.nvrtc import nvrtc_missing
from cupyengine.device.sanitizer.watch import sanitizer_missing

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
FLOAT32 = "from cupyengine.plugin import float32; dtypes = (float32,)"

needs_sanitizer = pytest.mark.skipif(bool(sanitizer_missing()), reason=str(sanitizer_missing()))
needs_nvrtc = pytest.mark.skipif(bool(nvrtc_missing()), reason=str(nvrtc_missing()))


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    def expect(self, status, *parts):
        text = self.out + self.err
        assert self.status == status, text
        assert "Traceback" not in text
        for part in parts:
            assert part in text, text
        return self


def edit(path, *pairs):
    """Replaces the first of each old text by the new one that follows it."""
    text = Path(path).read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new, 1)
    Path(path).write_text(text)


def declare(path, *lines):
    """Adds to the class in a plugin named `mine`."""
    edit(path, '    name = "mine"\n', '    name = "mine"\n' + "".join(f"    {line}\n" for line in lines))


def place(path, text):
    """`file:line` of the first line that has this text."""
    lines = Path(path).read_text().split("\n")
    return f"{Path(path).name}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def copy(source, name=None):
    target = Path(name or source.name)
    target.write_bytes(source.read_bytes())
    return target
