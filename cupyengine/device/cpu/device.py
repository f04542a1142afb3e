"""The CPU device: runs the same `.cu` files as a GPU, thread by thread, and is as strict as one."""

import contextlib
import dataclasses
import math
import os
import platform
import re
import sys
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from cupyengine.device.base import Array, Device, Shape, bytes_of
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.array import CpuArray, memory_of
from cupyengine.device.cpu.front_ends import HostBuild, NvidiaBuild, choose
from cupyengine.device.cpu.graphs import Queue
from cupyengine.device.cpu.host_clock import own_time
from cupyengine.device.cpu.host_compiler import find_compiler
from cupyengine.device.cpu.host_function import HostFunction
from cupyengine.device.cpu.kernel import Build, CpuKernel
from cupyengine.device.cpu.library import NO_COMPILER, plain_runtime
from cupyengine.device.cpu.poison import poisoned
from cupyengine.device.cpu.product import NativeProduct, multiply_in_numpy, overlap, takes
from cupyengine.device.cuda.nvrtc import nvrtc_missing
from cupyengine.device.detect import MAX_CPU_THREADS
from cupyengine.device.dtypes import HostArray
from cupyengine.device.kernel import Compiled
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source
from cupyengine.errors import InputError, KernelError

CACHE_BUDGET = 2**30
"""Bytes that `num_blocks: auto` gives the KV cache."""

_ALIGNMENT = 256  # as cudaMalloc
_MULTIPROCESSORS = 6  # enough that long sequences split, and few enough that grids stay small
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class CpuDevice(Device):
    """
    `arch` is the card to imitate: its shared memory, and the code that `__CUDA_ARCH__` selects.
    `poison` fills fresh memory with NaN. `reverse` runs blocks, warps and lanes last to first,
    which shows the races that the usual order hides. `compiler` is the front end: auto, host or nvidia.
    `threads` is how many of the host's threads share a launch's thread blocks. In reverse, one runs them all.
    """

    def __init__(
        self,
        *,
        arch: int = 90,
        poison: bool = True,
        reverse: bool = False,
        compiler: str = "auto",
        threads: int | None = None,
    ) -> None:
        if compiler == "nvidia" and (why := nvrtc_missing()):
            raise InputError(f"compiler nvidia: {why}")
        self.compiler = compiler
        self._cxx = find_compiler()
        capabilities = dataclasses.replace(
            CARDS[arch],
            multiprocessors=_MULTIPROCESSORS,
            emulated=True,
            no_kernels=None if self._cxx else NO_COMPILER,
            native_product=bool(self._cxx),
        )
        super().__init__("cpu", f"{platform.machine()} CPU emulating sm_{arch}", capabilities)
        self.threads = 1 if reverse else threads or default_threads()
        self._poison = poison
        self._reverse = reverse
        self._queue = Queue()

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        self._queue.forbid_in_capture("allocation")
        if self._poison and (memory := poisoned(bytes_of(shape, dtype))) is not None:
            return CpuArray(memory.view(dtype).reshape(shape))
        array = self.zeros(shape, dtype)
        if self._poison:
            memory_of(array).reshape(-1).view(np.uint8).fill(0xFF)  # NaN in every float type
        return array

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        self._queue.forbid_in_capture("allocation")
        nbytes = bytes_of(shape, dtype)
        try:
            raw = np.zeros(nbytes + _ALIGNMENT, np.uint8)  # pages stay unmapped until they are touched
        except MemoryError:
            raise self._out_of_memory(nbytes) from None
        start = -raw.ctypes.data % _ALIGNMENT
        return CpuArray(raw[start : start + nbytes].view(dtype).reshape(shape))

    def holds(self, value: object) -> bool:
        return type(value) is CpuArray

    def gemm(self, weight: Array) -> Callable[[Array, Array], None]:
        native = self._cxx and takes(weight) and self.native_product(weight)

        def multiply(x: Array, out: Array) -> None:
            self._queue.forbid_in_capture("library GEMM")
            if not x.dtype == out.dtype == weight.dtype:
                raise KernelError(f"GEMM got {x.dtype} times {weight.dtype} into {out.dtype}")
            if native and takes(x) and takes(out) and not overlap(x, out):
                native(x, out, None)
            else:
                self.launches += 1
                multiply_in_numpy(x, weight, out)

        return multiply

    def native_product(self, weight: Array, **parts: Any) -> Callable[[Array, Array, Array | None], None]:
        assert self._cxx
        return NativeProduct(self, self._cxx, weight, **parts)

    def host_function(self, library: Path, name: str) -> Callable[..., None]:
        """The function `name` of a library from `host_compiler.build`, to be called as a `HostFunction`."""
        assert self._cxx
        owner = cast(CpuDevice, weakref.proxy(self))
        return HostFunction(owner, self._queue, plain_runtime(self._cxx), library, name)

    def elapsed(self, work: Callable[[], object]) -> float:
        return own_time(work)

    def cache_budget(self, utilization: float) -> int:
        return CACHE_BUDGET

    def _compile(self, source: Source, signature: Signature) -> Compiled:
        self._queue.forbid_in_capture("compiling a kernel")
        assert self._cxx
        kernel = self._build(self._cxx, source, signature, self.capabilities.arch)
        self.front_ends.add({kernel.front_end: {source.path.name}})
        return kernel

    def _build(self, cxx: str, source: Source, signature: Signature, arch: int) -> CpuKernel:
        host: Callable[[], Build] = partial(HostBuild, cxx, source, signature, arch)
        build = choose(self.compiler, source, host, partial(NvidiaBuild, source, signature, arch))
        return CpuKernel(build, source, signature, self._queue, self._reverse, self.threads)

    def _write(self, array: Array, host: HostArray) -> None:
        self._queue.forbid_in_capture("a copy from the host")
        memory_of(array)[...] = host

    def _read(self, array: Array) -> Callable[[], HostArray]:
        self._queue.forbid_in_capture("a copy to the host")
        copy = memory_of(array).copy()
        return lambda: copy

    def _copy(self, target: Array, source: Array) -> None:
        self._write(target, memory_of(source))

    def _capture(self, work: Callable[[], object]) -> Callable[[], None]:
        return self._queue.capture(work)


def default_threads() -> int:
    """`$CUPYENGINE_CPU_THREADS`, or else the cores that this process may use and has the quota for."""
    if chosen := os.environ.get("CUPYENGINE_CPU_THREADS", "").strip():
        if not re.fullmatch("[0-9]{1,4}", chosen) or not 1 <= int(chosen) <= MAX_CPU_THREADS:
            raise InputError(f"CUPYENGINE_CPU_THREADS must be from 1 to {MAX_CPU_THREADS}, not {chosen!r}")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, MAX_CPU_THREADS, *_quotas())


def _quotas() -> list[int]:
    """
    In cores, of the process's control groups and those above them. A container sees all of its host's cores,
    and a thread on each would spend its quota on spinning.
    """
    quotas = []
    for line in _OWN_CGROUPS.read_text(errors="replace").splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)  # version 2 names no controller
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for folder in (_CGROUP_ROOT / controllers / each for each in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # no limit is no file, or `max`, or -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas
