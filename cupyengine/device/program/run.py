"""A program run under the sanitizer through the runtime in `cuda/emulator/host/`.

Its code runs in this process, with all of its rights. Use a process that can be thrown away.
"""

import ctypes
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.device.cpu.kernel import slot
from cupyengine.device.dtypes import HostArray
from cupyengine.device.program.build import build_program
from cupyengine.device.program.files import ProgramFiles
from cupyengine.device.sanitizer.counts import Counts
from cupyengine.device.sanitizer.watch import Counting, Finding
from cupyengine.device.source.c_types import Parameter
from cupyengine.errors import InputError, NeedsGpu

_SPARE_ARGUMENTS = 64  # null, so that main() reads no stray memory for an argument that it lacks


class OutOfTime(Exception):
    """The program was still making progress when its time ran out. The message says how far it came."""


@dataclass
class Coverage:
    """Of a kernel's large launches, in which only some thread blocks are watched."""

    watched: int = 0
    blocks: int = 0
    counted: bool = False
    """Whether the kernel's counts come from such a launch."""

    def add(self, watched: int, blocks: int, counted: bool) -> None:
        self.watched += watched
        self.blocks += blocks
        self.counted |= counted


class Program:
    """
    Owns a built program, and what its runs have counted. `entry` is `main`, or another host function whose
    parameters are pointers and numbers, or none. While it runs, `progress` holds a line on how far it is.
    """

    def __init__(
        self,
        files: ProgramFiles,
        entry: str | None,
        timeout: float,
        progress: "ctypes.Array[ctypes.c_char] | None" = None,
    ) -> None:
        self.counts: dict[str, Counts] = {}
        self.coverage: dict[str, Coverage] = {}
        self._timeout = timeout
        self._progress = progress
        self.built = build_program(files, entry)
        self._watch, self._remarks = self.built.watch, self.built.remarks

        self._runtime = runtime = self._watch.runtime
        for texts in (
            runtime.emu_run_program,
            runtime.emu_unwritten,
            runtime.emu_notes,
            runtime.emu_coverage,
        ):
            texts.restype = ctypes.c_char_p
        runtime.emu_unwritten.argtypes = [ctypes.c_void_p]
        runtime.emu_give.restype = ctypes.c_void_p
        runtime.emu_give.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    @property
    def launches(self) -> int:
        """By the last run."""
        return int(self._runtime.emu_launches())

    def run_main(self, arguments: Sequence[str] = ()) -> int:
        """Returns its exit status. Each kernel's first launch is counted."""
        words = [
            ctypes.create_string_buffer(os.fsencode(word))
            for word in (self._watch.source.path.stem, *arguments)
        ]
        argv = (ctypes.c_void_p * (len(words) + _SPARE_ARGUMENTS))(*map(ctypes.addressof, words))
        slots = np.array(
            [len(words), ctypes.addressof(argv), ctypes.addressof(argv) + 8 * len(words)], np.uint64
        )
        return self._run(slots.tobytes(), Counting.FIRST_LAUNCHES)

    def call(
        self, parameters: Sequence[Parameter], values: Sequence[Any], outputs: set[int], count: bool
    ) -> dict[int, HostArray]:
        """
        Copies each array among `values` to device memory, calls the function, and returns the arrays by
        position. The positions in `outputs` start unwritten, and must end written.
        """
        self._runtime.emu_reset_program()
        addresses = {
            index: self._give(parameters[index].name, value, written=index not in outputs)
            for index, value in enumerate(values)
            if parameters[index].pointer
        }
        slots = b"".join(
            slot(np.uint64(addresses[index]) if index in addresses else value)
            for index, value in enumerate(values)
        )
        if status := self._run(slots, Counting.ALWAYS if count else Counting.NEVER):
            raise Finding(f"{self._watch.source.path.name}: the host code calls exit({status})")
        results = {}
        for index, address in addresses.items():
            if address and (finding := self._runtime.emu_unwritten(address)):
                raise self._watch.finding(finding)
            results[index] = np.empty_like(values[index])
            ctypes.memmove(results[index].ctypes.data, address, results[index].nbytes)
        return results

    def _give(self, name: str, array: HostArray, *, written: bool) -> int:
        contents = array.ctypes.data if written else None
        address = self._runtime.emu_give(f"`{name}`".encode(), contents, array.nbytes, array.itemsize)
        if array.size and not address:
            raise InputError(f"the CPU device has no room for `{name}`, of {array.nbytes:,} bytes")
        return int(address or 0)

    def take_remarks(self) -> list[str]:
        """What is no fault but worth knowing, since the last call."""
        remarks = (
            self._remarks
            + self._watch.places.spell(self._runtime.emu_notes().decode(errors="replace")).splitlines()
        )
        self._remarks = []
        return remarks

    def _run(self, slots: bytes, counting: Counting) -> int:
        watch, status = self._watch, ctypes.c_int()
        self._regions = watch.arm((), counting, self._timeout, self._progress)
        failure = self._runtime.emu_run_program(watch.module, slots, ctypes.byref(status))
        for row in self._runtime.emu_coverage().decode(errors="replace").splitlines():
            watched, blocks, counted, kernel = row.split(" ", 3)
            self.coverage.setdefault(kernel, Coverage()).add(int(watched), int(blocks), counted == "1")
        if failure and (needs := re.search(rb"@needs\{(.*?)\}", failure)):
            raise NeedsGpu(watch.source.path.name, needs[1].decode())
        if failure and failure.startswith(b"@late{"):
            raise OutOfTime(str(watch.finding(failure[6:-1])))
        if failure:
            raise watch.finding(failure)
        watch.collect(lambda kernel: self.counts.setdefault(kernel, Counts(kernel, watch.source)))
        return status.value
