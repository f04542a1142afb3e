"""The CPU device with the sanitizer on: a launch raises Finding at the first fault that it sees."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cupyengine.device.base import Array, Shape, bytes_of
from cupyengine.device.cards import DEPENDENT_LAUNCH_ARCH
from cupyengine.device.cpu.array import CpuArray, address_of
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cpu.front_ends import HostBuild, NvidiaBuild, choose
from cupyengine.device.cpu.graphs import Queue
from cupyengine.device.cpu.kernel import Build, CpuKernel
from cupyengine.device.dtypes import HostArray
from cupyengine.device.sanitizer.constants import Constants
from cupyengine.device.sanitizer.counts import Counts, Space
from cupyengine.device.sanitizer.translated import PtxWatch
from cupyengine.device.sanitizer.watch import (
    TIMEOUT,
    Counting,
    Region,
    Watch,
    build_sanitized,
    sanitizer_missing,
    sanitizer_runtime,
)
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source
from cupyengine.errors import InputError

_GAP = 4096  # after each array, so that an access that runs off its end lands in no other
_SPARSE = 2**30  # an array this large gets memory only where it is touched
_MAP_NORESERVE = 0x4000


class TooLarge(InputError):
    """The host was asked to copy an array that only exists sparsely."""


@dataclass
class _Record:
    """What the device's kernels share with it."""

    timeout: float
    counts: dict[tuple[Path, str], Counts] | None = None
    used: dict[str, bool] = field(default_factory=dict)
    constants: Constants = field(default_factory=Constants)


class SanitizedDevice(CpuDevice):
    """
    `timeout` is the seconds of processor time that one thread block may take. From sm_90 on, every kernel
    that opts in to dependent launch is held to its rule.
    """

    def __init__(self, *, arch: int = 90, timeout: float = TIMEOUT, compiler: str = "auto") -> None:
        if why := sanitizer_missing():
            raise InputError(why)
        super().__init__(arch=arch, compiler=compiler, threads=1)
        self._record = _Record(timeout)
        self.dependent_launch = arch >= DEPENDENT_LAUNCH_ARCH

    @contextmanager
    def counting(self) -> Iterator[list[Counts]]:
        """The list is filled, with an entry for each kernel that was launched, when the block ends."""
        found: list[Counts] = []
        counts = self._record.counts = {}
        try:
            yield found
        finally:
            self._record.counts = None
        found += counts.values()

    def take_unused(self) -> list[str]:
        """The pointer parameters that no launch has read or written through since the last call."""
        used, self._record.used = self._record.used, {}
        return [name for name, touched in used.items() if not touched]

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        nbytes = bytes_of(shape, dtype)
        if nbytes < _SPARSE:
            return super().zeros(nbytes + _GAP, np.uint8)[:nbytes].view(dtype).reshape(shape)
        self._queue.forbid_in_capture("allocation")
        try:
            memory = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        except OSError:
            raise TooLarge(f"the system will not map {nbytes / 2**30:.0f} GiB of sparse memory") from None
        return CpuArray(np.frombuffer(memory, np.uint8).view(dtype).reshape(shape))

    def gemm(self, weight: Array) -> Callable[[Array, Array], None]:
        multiply, constants = super().gemm(weight), self._record.constants

        def noted(x: Array, out: Array) -> None:
            constants.kernel_writes(out)
            multiply(x, out)

        return noted

    def _write(self, array: Array, host: HostArray) -> None:
        super()._write(array, host)
        self._record.constants.host_writes(array)

    def _read(self, array: Array) -> Callable[[], HostArray]:
        if array.nbytes >= _SPARSE:
            raise TooLarge(f"it copies {array.nbytes / 2**30:.0f} GiB to the host")
        return super()._read(array)

    def _build(self, cxx: str, source: Source, signature: Signature, arch: int) -> CpuKernel:
        def host() -> tuple[Build, Watch]:
            build = HostBuild(cxx, source, signature, arch, build_sanitized)
            watch = Watch(source, build.library.path, build.library.runtime)
            build.static_shared = sum(variable.nbytes for variable in watch.variables if variable.shared)
            return build, watch

        def nvidia() -> tuple[Build, Watch]:
            build = NvidiaBuild(source, signature, arch, sanitizer_runtime(cxx))
            return build, PtxWatch(source, build.kernel, build.library.runtime)

        return _SanitizedKernel(
            *choose(self.compiler, source, host, nvidia), signature, self._queue, self._record
        )


class _SanitizedKernel(CpuKernel):
    def __init__(
        self, build: Build, watch: Watch, signature: Signature, queue: Queue, record: _Record
    ) -> None:
        super().__init__(build, watch.source, signature, queue)
        self._watch = watch
        self._signature = signature
        self._record = record

    def _runner(self, launch: bytes, shared: int, arguments: Sequence[Any]) -> Callable[[], None]:
        watch, record, name = self._watch, self._record, self._signature.name
        pairs = zip(self._signature.parameters, arguments, strict=True)
        passed = [(parameter, value) for parameter, value in pairs if type(value) is CpuArray]
        arrays = [
            Region(
                f"`{parameter.name}`".encode(),
                *(address_of(value), value.nbytes, value.dtype.itemsize),
                *(Space.GLOBAL, parameter.read_only),
            )
            for parameter, value in passed
        ]
        regions = arrays + (watch.dynamic_shared(shared) if isinstance(watch, PtxWatch) else [])
        parameters = self._build.pack(arguments)

        def run() -> None:
            for parameter, value in passed:
                if not parameter.read_only:
                    record.constants.kernel_writes(value)
            for region, (_, value) in zip(arrays, passed, strict=True):
                region.constant = value in record.constants
            counts = record.counts
            marked = watch.arm(regions, Counting.NEVER if counts is None else Counting.ALWAYS, record.timeout)
            failure = self._build.run(launch, parameters)
            for region in marked[: len(arrays)]:
                named = region.name.decode()
                record.used[named] = record.used.get(named, False) or bool(region.touched)
            if counts is not None:
                watch.collect(
                    lambda _: counts.setdefault((watch.source.path, name), Counts(name, watch.source))
                )
            if failure:
                raise watch.finding(failure)

        return run
