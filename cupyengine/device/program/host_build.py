"""Builds a program with the host's compiler alone, against the stand-in headers in `cuda/emulator/host/`."""

from collections.abc import Sequence
from pathlib import Path

from cupyengine.device.cpu.kernel import OWN_LINES
from cupyengine.device.program.files import ProgramFiles, entry_code, without_absent_headers
from cupyengine.device.sanitizer.watch import HOST_API_DIR, Watch, build_sanitized
from cupyengine.device.source.launches import rewrite_launches
from cupyengine.device.source.variables import with_dynamic_shared


def build_on_host(compiler: str, files: ProgramFiles, entry: str | None, absent: list[str]) -> Watch:
    texts = [
        f"#include <cuda_runtime.h>\n{rewrite_launches(with_dynamic_shared(unit.text))}\n{OWN_LINES}\n"
        for unit in files.units
    ]
    texts[files.home_of(entry)] += f"{entry_code(entry)}\nEMU_ENTRY(emu_entry)\n"

    def build(stand_ins: Sequence[str]) -> tuple[Path, Path]:
        options = (f"-I{HOST_API_DIR}", *stand_ins, "-D__CUDA_ARCH__=900")
        return build_sanitized(compiler, texts, options, files.paths[0])

    return Watch(files.source, *without_absent_headers(build, absent), program=True)
