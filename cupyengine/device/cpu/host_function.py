"""Work that is written for the host, and shares the worker threads and the graphs of the CPU device."""

import ctypes
import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.graphs import Node, Queue
from cupyengine.device.cpu.kernel import slot
from cupyengine.device.cpu.library import load_runtime, pack_launch
from cupyengine.errors import KernelError

if TYPE_CHECKING:
    from cupyengine.device.cpu.device import CpuDevice


class HostFunction:
    """
    A C function `void name(const char* arguments, long item)`, which the workers call once for each item.
    Each argument has eight bytes, unchecked: an array is its address, an int a long, and a float a double.
    """

    def __init__(self, device: "CpuDevice", queue: Queue, runtime: Path, library: Path, name: str) -> None:
        self._device, self._queue = device, queue
        self._runtime = load_runtime(runtime)
        self._code = ctypes.cast(host_compiler.load(library)[name], ctypes.c_void_p)

    def __call__(self, items: int, *arguments: Any) -> None:
        launch = pack_launch((items, 1, 1), (1, 1, 1), 0, threads=self._device.threads)
        packed = b"".join([_slot(value) for value in arguments])
        self._device.launches += 1
        node = Node(self._runtime, self._runtime.emu_for_each, self._code, launch, packed, KernelError)
        self._queue.submit(node, arguments)


def _slot(value: Any) -> bytes:
    if isinstance(value, int | float):
        return struct.pack("=d" if isinstance(value, float) else "=q", value)
    return slot(value)
