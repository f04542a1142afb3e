"""Tells code that the CPU device cannot run from code that is wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.cuda.nvrtc import compile_cubin, nvrtc_missing
from cupyengine.device.source.sources import INCLUDE_DIR, Source
from cupyengine.errors import KernelError
from cupyengine.errors import NeedsGpu as NeedsGpu

_FEATURES = {
    "torch": r"\b(torch|ATen|c10)/|\btorch::",
    "cuBLAS": r"\bcublas\w*",
    "cuDNN": r"\bcudnn\w*",
    "cuFFT": r"\bcufft\w*",
    "cuRAND": r"\bcurand\w*",
    "cuSPARSE": r"\bcusparse\w*",
    "cuSOLVER": r"\bcusolver\w*",
    "NCCL": r"\bnccl\w*",
    "NVTX": r"\bnvtx\w*|\bnvToolsExt",
    "Thrust": r"\bthrust(?=/|::)",
    "CUB": r"\bcub(?=/|::)",
    "CUTLASS": r"\b(cutlass|cute)(?=/|::)",
    "wmma": r"\b(wmma|nvcuda|mma\.h)\b",
    "cooperative groups": r"\bcooperative_groups\b|\bcudaLaunchCooperative\w+",
    "libcu++": r"\bcuda(?=/(std/|atomic|barrier|pipeline)|::)",
    "the pipeline primitives": r"\bcuda_pipeline\w*|\b__pipeline_\w+",
    "fp8 types": r"\bcuda_fp8\.h|\b__nv_fp8\w+",
    "textures": r"\btex[123]D\w*|\bsurf[123]D\w+|\bcuda\w*(Texture|Surface|Array)\w*",
    "CUDA graphs": r"\bcudaGraph\w+|\bcudaStreamBeginCapture",
    "the driver API": r"\bcu(Init|Ctx\w+|Module\w+|LaunchKernel|Mem[A-Z]\w+)\b|\bCU(result|device|context)\b",
    "a runtime call that the CPU device lacks": (
        r"\bcuda(Occupancy|Profiler|LaunchKernel|LaunchHostFunc|MemAdvise|MemGetInfo|MemPool|Malloc3D|Memcpy3D"
        r"|HostRegister|Pointer|FuncGetAttributes|Device[GS]etLimit|RuntimeGetVersion|DriverGetVersion)\w*"
    ),
}
_ASM = re.compile(r"\b(asm|__asm|__asm__)\b")
_ASM_COMPLAINT = re.compile(
    r"error: .*(\basm\b|constraint|mnemonic|operand|register)|Assembler m|<inline asm>"
)


@contextmanager
def blaming_the_cpu(source: Source, kernel: str | None = None) -> Iterator[None]:
    """Turns a compile error into NeedsGpu where the cause is something that the CPU device lacks."""
    try:
        yield
    except CompileError as error:
        if uses := _uses(source, error.log):
            raise NeedsGpu(source, " or ".join(uses)) from None
        if kernel and _compiles_for_a_card(source, kernel):
            first = str(error).splitlines()[1].strip()
            raise NeedsGpu(
                source, f"all that it uses: NVRTC compiles it, but not the host ({first})"
            ) from None
        raise


def _uses(source: Source, log: str) -> list[str]:
    """Nothing, unless the compiler's complaint is about one of them."""
    complaints = "\n".join(re.findall(r"(?:error|undefined reference)\b.*", log))
    patterns = {name: re.compile(pattern) for name, pattern in _FEATURES.items()}
    named = any(pattern.search(complaints) for pattern in patterns.values())
    if _ASM_COMPLAINT.search(log):
        patterns["raw asm"] = _ASM
    found: dict[str, str] = {}
    for path, number, line in source.lines():
        for name, pattern in patterns.items() if path.parent != INCLUDE_DIR else ():
            if match := pattern.search(line):
                shown = match[0] if name.startswith("a runtime call") else name
                found.setdefault(name, f"{shown} ({path.name}:{number})")
                named |= name == "raw asm" or f"'{match[0]}'" in complaints
    return list(found.values()) if named else []


def _compiles_for_a_card(source: Source, kernel: str) -> bool:
    if nvrtc_missing():
        return False
    try:
        compile_cubin(source, kernel, 90)
    except KernelError:
        return False
    return True
