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
from cupyengine.device.cpu.array import CpuArray, address_of
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cpu.kernel import CpuKernel, Submit
from cupyengine.device.dtypes import HostArray
from cupyengine.device.kernel import Compiled
from cupyengine.device.sanitizer.counts import Counts, Space
from cupyengine.device.sanitizer.watch import (
    TIMEOUT,
    Counting,
    Region,
    Watch,
    build_sanitized,
    sanitizer_missing,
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


class SanitizedDevice(CpuDevice):
    """`timeout` is the seconds of processor time that one thread block may take."""

    def __init__(self, *, arch: int = 90, timeout: float = TIMEOUT) -> None:
        if why := sanitizer_missing():
            raise InputError(why)
        super().__init__(arch=arch)
        self._record = _Record(timeout)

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

    def _read(self, array: Array) -> Callable[[], HostArray]:
        if array.nbytes >= _SPARSE:
            raise TooLarge(f"it copies {array.nbytes / 2**30:.0f} GiB to the host")
        return super()._read(array)

    def _compile(self, source: Source, signature: Signature) -> Compiled:
        self._queue.forbid_in_capture("compiling a kernel")
        assert self._compiler
        arch = self.capabilities.arch
        return _SanitizedKernel(self._compiler, source, signature, arch, self._queue.submit, self._record)


class _SanitizedKernel(CpuKernel):
    def __init__(
        self, compiler: str, source: Source, signature: Signature, arch: int, submit: Submit, record: _Record
    ) -> None:
        self._signature = signature
        self._record = record
        super().__init__(compiler, source, signature, arch, False, submit)

    def _build(self, compiler: str, text: str, options: Sequence[str], origin: Path) -> tuple[Path, Path]:
        return build_sanitized(compiler, text, options, origin)

    def _open(self, source: Source, library: Path, runtime: Path) -> int:
        self._watch = Watch(source, library, runtime)
        return sum(variable.nbytes for variable in self._watch.variables if variable.shared)

    def _runner(self, launch: bytes, slots: bytes, arguments: Sequence[Any]) -> Callable[[], None]:
        watch, record, name = self._watch, self._record, self._signature.name
        arrays = [
            Region(
                f"`{parameter.name}`".encode(),
                *(address_of(value), value.nbytes, value.dtype.itemsize),
                *(Space.GLOBAL, parameter.read_only),
            )
            for parameter, value in zip(self._signature.parameters, arguments, strict=True)
            if type(value) is CpuArray
        ]

        def run() -> None:
            counts = record.counts
            marked = watch.arm(arrays, Counting.NEVER if counts is None else Counting.ALWAYS, record.timeout)
            failure = self._launch(self._module, launch, slots)
            for region in marked[: len(arrays)]:
                parameter = region.name.decode()
                record.used[parameter] = record.used.get(parameter, False) or bool(region.touched)
            if counts is not None:
                watch.collect(
                    lambda _: counts.setdefault((watch.source.path, name), Counts(name, watch.source))
                )
            if failure:
                raise watch.finding(failure)

        return run
