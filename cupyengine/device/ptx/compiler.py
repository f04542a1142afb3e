"""Gets a kernel's PTX from NVRTC, through a cache on disk."""

import hashlib
import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from cupyengine.device.cuda.nvrtc import NvrtcError, compile_kernel, include_options, nvrtc_version
from cupyengine.device.ptx.module import PtxModule
from cupyengine.device.ptx.parser import frames_at
from cupyengine.device.ptx.syntax import own_line
from cupyengine.device.source.sources import Source
from cupyengine.errors import KernelError
from cupyengine.paths import cache_dir

# The assembler is run only to refuse what a card would, such as a mistake in an `asm` string.
_OPTIONS = ("-lineinfo", "--ptxas-options=-O0")
_IN_THE_PTX = re.compile(r"ptxas .*?, line (\d+); (?:error|fatal)\s*:")
_FOR_ANOTHER_CARD = re.compile(r"not supported on \.target|requires \.target")


def load_module(source: Source, name: str, arch: int) -> tuple[PtxModule, str]:
    """The module that holds the kernel `name`, compiled for sm_`arch`, and the kernel's symbol in it."""
    key = json.dumps([nvrtc_version(), include_options(), _OPTIONS, arch, name, source.options, source.text])
    path = cache_dir() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.ptx.json"
    try:
        symbol, text = json.loads(path.read_bytes())
    except (OSError, ValueError):
        symbol, text = _compile(source, name, arch)
        _save(path, json.dumps([symbol, text]))
    return PtxModule(text, source.path.name), symbol


def _compile(source: Source, name: str, arch: int) -> tuple[str, str]:
    try:
        output = compile_kernel(source, name, f"sm_{arch}", _OPTIONS)
    except NvrtcError as error:
        errors = error.errors
    else:
        return output.symbol, output.ptx
    if _IN_THE_PTX.search(errors):
        output = compile_kernel(source, name, f"compute_{arch}", _OPTIONS[:1])
        if _FOR_ANOTHER_CARD.search(errors):  # such as wgmma, which is refused by name here, and not as wrong
            PtxModule(output.ptx, source.path.name).kernel(output.symbol)
        errors = _IN_THE_PTX.sub(lambda at: f"{own_line(frames_at(output.ptx, int(at[1])))}: error:", errors)
    raise KernelError(f"{source.path} does not compile:\n{errors}")


def _save(path: Path, text: str) -> None:
    """A cache that cannot be written is reported when the library is built."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(text)
        Path(file.name).replace(path)
