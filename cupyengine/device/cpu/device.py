"""The CPU device: runs the same `.cu` files as a GPU, thread by thread, and is as strict as one."""

import dataclasses
import platform
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cupyengine.device.base import Array, Device, Shape, bytes_of
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.array import CpuArray, memory_of
from cupyengine.device.cpu.front_ends import HostBuild, NvidiaBuild, choose
from cupyengine.device.cpu.host_clock import own_time
from cupyengine.device.cpu.host_compiler import find_compiler
from cupyengine.device.cpu.kernel import Build, CpuKernel
from cupyengine.device.cpu.library import NO_COMPILER
from cupyengine.device.cuda.nvrtc import nvrtc_missing
from cupyengine.device.dtypes import HostArray
from cupyengine.device.kernel import Compiled
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source
from cupyengine.errors import InputError, KernelError

CACHE_BUDGET = 2**30
"""Bytes that `num_blocks: auto` gives the KV cache."""

_ALIGNMENT = 256  # as cudaMalloc
_MULTIPROCESSORS = 6  # enough that long sequences split, and few enough that grids stay small


class _Queue:
    """Runs each launch at once, or records it while a graph is being captured."""

    def __init__(self) -> None:
        self.recording: list[tuple[Callable[[], None], list[weakref.ref[Any]]]] | None = None

    def submit(self, run: Callable[[], None], arguments: Sequence[Any]) -> None:
        if self.recording is None:
            run()
        else:
            arrays = [memory_of(value) for value in arguments if type(value) is CpuArray]
            self.recording.append((run, [weakref.ref(host.base) for host in arrays]))

    def forbid_in_capture(self, what: str) -> None:
        if self.recording is not None:
            raise KernelError(f"{what} is not allowed while a graph is being captured")


class CpuDevice(Device):
    """
    `arch` is the card to imitate: its shared memory, and the code that `__CUDA_ARCH__` selects.
    `poison` fills fresh memory with NaN. `reverse` runs blocks, warps and lanes last to first,
    which shows the races that the usual order hides. `compiler` is the front end: auto, host or nvidia.
    """

    def __init__(
        self, *, arch: int = 90, poison: bool = True, reverse: bool = False, compiler: str = "auto"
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
        )
        super().__init__("cpu", f"{platform.machine()} CPU emulating sm_{arch}", capabilities)
        self._poison = poison
        self._reverse = reverse
        self._queue = _Queue()

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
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
        # Hosts have no fast 16-bit GEMM, so BLAS gets a float32 copy.
        transposed = memory_of(weight).astype(np.float32, copy=False).T

        def multiply(x: Array, out: Array) -> None:
            self._queue.forbid_in_capture("library GEMM")
            if not x.dtype == out.dtype == weight.dtype:
                raise KernelError(f"GEMM got {x.dtype} times {weight.dtype} into {out.dtype}")
            self.launches += 1
            with np.errstate(all="ignore"):
                memory_of(out)[...] = memory_of(x).astype(np.float32, copy=False) @ transposed

        return multiply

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
        return CpuKernel(build, source, signature, self._reverse, self._queue.submit)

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
        queue = self._queue
        queue.forbid_in_capture("another capture")
        recorded = queue.recording = []
        try:
            work()
        finally:
            queue.recording = None

        def replay() -> None:
            queue.forbid_in_capture("a replay")
            for run, allocations in recorded:
                if any(allocation() is None for allocation in allocations):
                    raise KernelError("a graph uses an array that has been freed; keep every buffer")
                run()

        return replay
