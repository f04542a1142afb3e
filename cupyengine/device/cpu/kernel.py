"""A kernel on the CPU device, whichever front end built it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from cupyengine.device.cards import STATIC_SHARED_LIMIT
from cupyengine.device.cpu.array import CpuArray, address_of
from cupyengine.device.cpu.graphs import Queue, Work
from cupyengine.device.cpu.library import pack_launch
from cupyengine.device.kernel import Dim3
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source
from cupyengine.errors import KernelError

OWN_LINES = '#line 1 "<cupyengine>"'  # so that what is added to a file is not taken for part of it


class Build(Protocol):
    """What a front end makes of one kernel."""

    front_end: str
    static_shared: int
    max_threads: int

    def pack(self, arguments: Sequence[Any]) -> bytes: ...

    def run(self, launch: bytes, parameters: bytes) -> bytes | None:
        """Returns what went wrong, if anything did."""

    def work(self, launch: bytes, parameters: bytes, error: Callable[[bytes], KernelError]) -> Work:
        """What makes that launch when it is called, and raises `error` of what went wrong."""

    def constant(self, name: str) -> CpuArray: ...


class CpuKernel:
    def __init__(
        self,
        build: Build,
        source: Source,
        signature: Signature,
        queue: Queue,
        reverse: bool = False,
        threads: int = 1,
    ) -> None:
        self.front_end = build.front_end
        self.static_shared, self.max_threads = build.static_shared, build.max_threads
        self._build = build
        self._name = f"{source.path.name}: kernel {signature.name}"
        self._queue, self._reverse, self._threads = queue, reverse, threads
        if self.static_shared > STATIC_SHARED_LIMIT:
            raise KernelError(
                f"{self._name}: {self.static_shared} bytes of static shared memory are above the limit "
                f"of {STATIC_SHARED_LIMIT}; use `extern __shared__`"
            )

    def launch(self, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Any]) -> None:
        launch = pack_launch(grid, block, shared, self._reverse, self._threads)
        self._queue.submit(self._runner(launch, shared, arguments), arguments)

    def constant(self, name: str) -> CpuArray:
        return self._build.constant(name)

    def _runner(self, launch: bytes, shared: int, arguments: Sequence[Any]) -> Work:
        return self._build.work(launch, self._build.pack(arguments), self._error)

    def _error(self, failure: bytes) -> KernelError:
        return KernelError(f"{self._name}: {failure.decode(errors='replace')}")


def slot(value: Any) -> bytes:
    """An argument in eight bytes."""
    if type(value) is CpuArray:
        return address_of(value).to_bytes(8, "little")
    return bytes(8) if value is None else value.tobytes().ljust(8, b"\0")
