"""A kernel on the CPU device, whichever front end built it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from cupyengine.device.cards import STATIC_SHARED_LIMIT
from cupyengine.device.cpu.array import CpuArray, address_of
from cupyengine.device.cpu.library import pack_launch
from cupyengine.device.kernel import Dim3
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source
from cupyengine.errors import KernelError

OWN_LINES = '#line 1 "<cupyengine>"'  # so that what is added to a file is not taken for part of it

Submit = Callable[[Callable[[], None], Sequence[Any]], None]
"""Takes a launch and its arguments, and either runs it or records it in a graph."""


class Build(Protocol):
    """What a front end makes of one kernel."""

    front_end: str
    static_shared: int
    max_threads: int

    def pack(self, arguments: Sequence[Any]) -> bytes: ...

    def run(self, launch: bytes, parameters: bytes) -> bytes | None:
        """Returns what went wrong, if anything did."""

    def constant(self, name: str) -> CpuArray: ...


class CpuKernel:
    def __init__(
        self, build: Build, source: Source, signature: Signature, reverse: bool, submit: Submit
    ) -> None:
        self.front_end = build.front_end
        self.static_shared, self.max_threads = build.static_shared, build.max_threads
        self._build = build
        self._name = f"{source.path.name}: kernel {signature.name}"
        self._reverse = reverse
        self._submit = submit
        if self.static_shared > STATIC_SHARED_LIMIT:
            raise KernelError(
                f"{self._name}: {self.static_shared} bytes of static shared memory are above the limit "
                f"of {STATIC_SHARED_LIMIT}; use `extern __shared__`"
            )

    def launch(self, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Any]) -> None:
        launch = pack_launch(grid, block, shared, self._reverse)
        self._submit(self._runner(launch, shared, arguments), arguments)

    def constant(self, name: str) -> CpuArray:
        return self._build.constant(name)

    def _runner(self, launch: bytes, shared: int, arguments: Sequence[Any]) -> Callable[[], None]:
        parameters = self._build.pack(arguments)

        def run() -> None:
            if failure := self._build.run(launch, parameters):
                raise KernelError(f"{self._name}: {failure.decode(errors='replace')}")

        return run


def slot(value: Any) -> bytes:
    """An argument in eight bytes."""
    if type(value) is CpuArray:
        return address_of(value).to_bytes(8, "little")
    return bytes(8) if value is None else value.tobytes().ljust(8, b"\0")
