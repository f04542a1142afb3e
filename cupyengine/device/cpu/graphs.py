"""Graphs on the CPU device: launches are recorded, and the runtime replays them with no Python in between."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from cupyengine.device.cpu.array import CpuArray, memory_of
from cupyengine.errors import KernelError

Work = Callable[[], None]


@dataclass(slots=True)
class Node:
    """A launch that needs only the runtime. Calling it makes the launch."""

    runtime: ctypes.CDLL
    start: Any
    """The runtime's function that takes the next three."""
    code: ctypes.c_void_p
    launch: bytes
    arguments: bytes
    error: Callable[[bytes], KernelError]

    def __call__(self) -> None:
        if failure := self.start(self.code, self.launch, self.arguments):
            raise self.error(failure)


class _NativeNode(ctypes.Structure):  # struct Node in abi.h
    _fields_ = (
        ("start", ctypes.c_void_p),
        ("code", ctypes.c_void_p),
        ("launch", ctypes.c_char_p),
        ("arguments", ctypes.c_char_p),
    )


class Queue:
    """Runs each launch at once, or records it while a graph is being captured."""

    def __init__(self) -> None:
        self._recording: list[Work] | None = None
        self._allocations: dict[int, weakref.ref[Any]] = {}

    def submit(self, work: Work, arguments: Sequence[Any]) -> None:
        if self._recording is None:
            work()
            return
        self._recording.append(work)
        for value in arguments:
            if type(value) is CpuArray:
                allocation = weakref.ref(memory_of(value).base)  # the same object for each view of it
                self._allocations[id(allocation)] = allocation

    def forbid_in_capture(self, what: str) -> None:
        if self._recording is not None:
            raise KernelError(f"{what} is not allowed while a graph is being captured")

    def capture(self, work: Callable[[], object]) -> Work:
        """What replays the launches of `work`."""
        self.forbid_in_capture("another capture")
        recorded = self._recording = []
        try:
            work()
        finally:
            allocations, self._recording, self._allocations = list(self._allocations.values()), None, {}
        steps: list[Work] = []
        for runtime, group in groupby(recorded, lambda each: isinstance(each, Node) and each.runtime):
            launches = list(group)
            steps += [_in_one_call(runtime, launches)] if runtime else launches

        def replay() -> None:
            self.forbid_in_capture("a replay")
            if any(allocation() is None for allocation in allocations):
                raise KernelError("a graph uses an array that has been freed; keep every buffer")
            for step in steps:
                step()

        return replay


def _in_one_call(runtime: Any, nodes: list[Any]) -> Work:
    table = (_NativeNode * len(nodes))()
    for at, node in enumerate(nodes):
        start = ctypes.cast(node.start, ctypes.c_void_p)
        table[at] = _NativeNode(start, node.code, node.launch, node.arguments)

    def run() -> None:
        reached = ctypes.c_long()
        if failure := runtime.emu_replay(table, ctypes.c_long(len(nodes)), ctypes.byref(reached)):
            raise nodes[reached.value].error(failure)

    return run
