"""Tells a program that is wrong from one that cannot be built here, which must not be called wrong."""

import re
from collections.abc import Sequence

from cupyengine.device.cpu.host_compiler import CompileError
from cupyengine.device.cpu.host_errors import NVIDIAS_NAME, wrong_for_any_compiler
from cupyengine.device.source.signature import list_kernels
from cupyengine.device.source.sources import Source, first_errors
from cupyengine.errors import InputError, NeedsGpu
from cupyengine.extras import how_to_install

_TORCH = re.compile(r"(torch|ATen|c10|pybind11)/")
_LIBRARY = re.compile(
    r"cu(dnn|fft|sparse|solver|tensor|pti|file)|nccl|npp|nv(ml|rtc|jpeg|shmem)", re.IGNORECASE
)
_WITH_NVCC = re.compile(
    r"(cuda|thrust|cub|nv|nvtx3|crt)/|cooperative_groups|cu(da_|blas|rand|Complex)|(mma|\w+_(types|functions))\.h"
)
_OWN_WHEEL = re.compile(r"cublas|curand|nvtx3/|cuda_profiler")
_DROPPED = re.compile(
    r'"cudaDeviceProp" has no member "(clockRate|memoryClockRate|deviceOverlap|computeMode|kernelExec\w+)"'
)
_UNDEFINED = re.compile(r"undefined (?:reference to|symbol:) [`']?([^'\n]+)")


def explain_failure(
    source: Source, error: CompileError, absent: Sequence[str], no_nvcc: str | None
) -> InputError:
    """
    Gives back `error` if the program is at fault. `absent` are the headers that were not found. `no_nvcc`
    says why nvcc has not judged the program, if it has not.
    """
    name, absent = source.path.name, [header for header in absent if header != "solve.h"]
    if undefined := _UNDEFINED.findall(error.log):
        if lacking := [symbol for symbol in undefined if NVIDIAS_NAME.match(symbol)]:
            return NeedsGpu(name, " or ".join(sorted(set(lacking))[:3]))
        return InputError(f"{name} uses {undefined[0]}, which no file defines; also give the file that does")
    if any(map(_TORCH.match, absent)):
        return _torch_binding(source)
    if libraries := [header for header in absent if _LIBRARY.match(header)]:
        return NeedsGpu(name, f"the library of {libraries[0]}")
    if re.search("separate compilation|-rdc|Unresolved extern", error.log):
        return NeedsGpu(
            name, "what needs `nvcc -rdc`: a launch from a kernel, or a device call between files"
        )
    if dropped := _DROPPED.search(error.log):
        return InputError(
            f"{name} uses {dropped[1]}, which this nvcc's release of CUDA has dropped; leave that out"
        )
    if not no_nvcc and (library := next(filter(_OWN_WHEEL.match, absent), None)):
        return InputError(f"{name} needs {library} for a verdict; {how_to_install('nvidia-libraries')}")
    if own := [header for header in absent if not (no_nvcc and _WITH_NVCC.match(header))]:
        return InputError(f"{name} includes {own[0]}, which was not found; give its folder with -I")
    if no_nvcc and (absent or not wrong_for_any_compiler(source, error.log)):
        what = (
            f"has no {absent[0]}"
            if absent
            else f"stops at\n{first_errors(error.log, 1)}\nwhich nvcc may accept"
        )
        return InputError(f"{name} needs nvcc for a verdict: the host compiler {what}. {no_nvcc}")
    return error


def _torch_binding(source: Source) -> InputError:
    kernels = list_kernels(source)
    found = f"Its kernels are {', '.join(kernels)}" if kernels else "It has no kernel"
    advice = (
        f". To check one, write a solve() that launches it on plain pointers and delete the binding, "
        f"or wrap it as a plugin with `cupyengine new KIND NAME --from {source.path.name}`"
    )
    return InputError(
        f"{source.path.name} has a torch binding, which cannot run here. {found}{advice * bool(kernels)}"
    )
