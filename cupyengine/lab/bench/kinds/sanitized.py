"""Runs a variant under the sanitizer, in another process, before it is timed on the CPU device.

There a kernel shares the memory of the process that times it, so a stray write could end the whole run.
The same run gives the kernel's counts, which unlike its emulated time say something about a GPU.
"""

import functools
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from cupyengine.device import Device
from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from cupyengine.device.cuda.nvrtc import nvrtc_missing, nvrtc_version
from cupyengine.device.sanitizer.counts import Counts
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.device.sanitizer.watch import Finding, sanitizer_missing
from cupyengine.lab.bench.results.counts import KernelCounts
from cupyengine.lab.check.cost import cubin_or_error
from cupyengine.lab.check.worker import Lost, Worker
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import Trial
from cupyengine.lab.variant_cases import with_format
from cupyengine.ops.cases.base import Case
from cupyengine.registry.choice import Choice, Wanted, choose, choose_kv_format
from cupyengine.registry.discovery import Registry


class _Seen(NamedTuple):
    counted: list[Counts]
    launches: int
    """With the library's calls, which are not counted."""
    from_ptx: bool


class SanitizedRuns:
    """Owns the process in which one suite's variants run under the sanitizer."""

    def __init__(self, plugins: Sequence[str], registry: Registry) -> None:
        self._plugins, self._registry = tuple(plugins), registry
        self._worker = Worker()
        weakref.finalize(self, self._worker.close)

    def require_sound(self, choice: Choice, device: Device, case: Case) -> None:
        """Raises Mismatch for a plugin's finding or crash. Whether the result is right is judged later."""
        if (
            device.capabilities.emulated
            and self._registry.is_foreign(choice.variant)
            and not sanitizer_missing()
        ):
            self._run(choice, device, case, counting=False)

    def count(self, choice: Choice, device: Device, case: Case) -> dict[str, Any]:
        """As `require_sound`, for any variant on the CPU device. Returns a `Record`'s fields about counts."""
        if why := sanitizer_missing():
            return {"uncounted": why}
        counted, launches, from_ptx = self._run(choice, device, case, counting=True)
        if sum(counts.launches for counts in counted) != launches:
            return {
                "uncounted": "it calls the library's GEMM or other host code, whose accesses cannot be seen"
            }
        kernels, problems = [], []
        for counts in counted:
            built = _no_nvrtc() or cubin_or_error(counts.source, counts.kernel, device.capabilities.arch)
            problems += [built] * isinstance(built, str)
            kernels.append(
                KernelCounts(
                    name=counts.kernel,
                    launches=counts.launches,
                    moved_bytes=counts.moved,
                    requested_bytes=counts.requested,
                    used_bytes=counts.used,
                    bank_conflicts=counts.conflicts,
                    constant_replays=counts.constant_replays,
                    registers=None if isinstance(built, str) else built.registers,
                    spill_bytes=None if isinstance(built, str) else built.spill_bytes,
                )
            )
        uncounted = " ".join(str(problems[0]).splitlines()[:2]) if problems else None
        return {"kernels": kernels, "uncounted": uncounted, "compilers": _compilers(from_ptx)}

    def _run(self, choice: Choice, device: Device, case: Case, *, counting: bool) -> _Seen:
        form = getattr(case.spec, "kv_format", None)  # a plugin's class cannot be sent, so its name is
        sent = (with_format(case, None), form.name) if form else (case, None)
        like = (device.capabilities.arch, device.compiler)
        asked = (choice.variant.kind, choice.as_config(), *sent, *like, counting)
        try:
            result = self._worker.call(None, _launch, self._plugins, *asked)
        except Lost as lost:
            result = str(lost)
        if isinstance(result, str):
            self._worker.close()  # its memory may be damaged
            raise Mismatch(result)
        return result


def _launch(
    plugins: tuple[str, ...],
    kind: str,
    wanted: Wanted,
    case: Case,
    kv_format: str | None,
    arch: int,
    compiler: str,
    counting: bool,
) -> _Seen | str:
    """In the worker. Returns what one call did, or else a finding."""
    registry, device = _opened(plugins, arch, compiler)
    if kv_format:
        case = with_format(case, choose_kv_format(registry, kv_format))
    try:
        call = Trial(registry, choose(registry, kind, wanted), device, case).call
        before = device.launches
        with ExitStack() as stack:
            counted = stack.enter_context(device.counting()) if counting else []
            call.run()
    except Finding as finding:
        return str(finding)
    from_ptx = any(each.source.path.name in device.front_ends.get("nvidia", ()) for each in counted)
    return _Seen(counted, device.launches - before, from_ptx)


@functools.cache
def _opened(plugins: tuple[str, ...], arch: int, compiler: str) -> tuple[Registry, SanitizedDevice]:
    return Registry(plugins), SanitizedDevice(arch=arch, compiler=compiler)


_no_nvrtc = functools.cache(nvrtc_missing)


@functools.cache
def _compilers(from_ptx: bool) -> str:
    """Clang splits vector accesses that GCC keeps whole, and each NVRTC allots registers in its own way."""
    if from_ptx:
        return f"NVRTC {nvrtc_version()}"
    host = "Clang" if is_clang(find_compiler() or "") else "GCC"
    return host if _no_nvrtc() else f"{host} and NVRTC {nvrtc_version()}"
