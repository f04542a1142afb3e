"""The files that plugins are made of, for replicas on machines that do not have them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cupyengine.errors import InputError

_SOURCES = (".cu", ".cuh", ".h", ".hpp")
_QUOTED = re.compile(r"""(?=["']([^"'\s\0][^"'\n\0]{0,250})["'])""")
MAX_BYTES = 64 * 2**20


def gather(plugins: Iterable[str]) -> dict[Path, bytes]:
    """Each plugin, the CUDA sources beside it, and any file that one of these names in quotes."""
    todo = [Path(plugin).resolve() for plugin in plugins]
    todo += [path for plugin in todo for suffix in _SOURCES for path in plugin.parent.glob(f"*{suffix}")]
    files: dict[Path, bytes] = {}
    size = 0
    while todo:
        path = Path(os.path.normpath(todo.pop()))
        if path in files or not os.path.isfile(path):
            continue
        try:
            if (size := size + path.stat().st_size) > MAX_BYTES:
                raise InputError(
                    f"with {path}, the plugins' files pass {MAX_BYTES // 2**20} MiB, the most that is sent "
                    "to replicas; install the plugin as a package on each machine instead"
                )
            files[path] = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path} to send it to the replicas: {error.strerror}") from None
        if path.suffix in (".py", *_SOURCES):
            todo += _named_in(path, files[path])
    return files


def lay_out(files: dict[Path, bytes], root: Path) -> None:
    for path, content in files.items():
        (copy := under(root, path)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)


def under(root: Path, path: Path) -> Path:
    """The whole path is kept, so that the files stay in the same places relative to each other."""
    return root / path.relative_to(path.anchor)


def _named_in(path: Path, content: bytes) -> Iterator[Path]:
    for name in _QUOTED.findall(content.decode(errors="replace")):
        if not os.path.isabs(name):  # the plugin will look for that at the same place on each machine
            yield path.parent / name
