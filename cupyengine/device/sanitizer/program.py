"""A whole `.cu` file, host code too, run under the sanitizer through the runtime in `cuda/emulator/host/`.

The file's code runs in this process, with all of its rights. Use a process that can be thrown away.
"""

import ctypes
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cupyengine.device.cards import CONSTANT_LIMIT, STATIC_SHARED_LIMIT
from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.kernel import OWN_LINES, slot
from cupyengine.device.cpu.needs_gpu import NeedsGpu, blaming_the_cpu
from cupyengine.device.dtypes import HostArray
from cupyengine.device.sanitizer.counts import Counts
from cupyengine.device.sanitizer.watch import (
    HOST_API_DIR,
    Counting,
    Finding,
    Watch,
    build_sanitized,
    sanitizer_missing,
)
from cupyengine.device.source.c_types import Parameter
from cupyengine.device.source.launches import rewrite_launches
from cupyengine.device.source.qualifiers import misplaced_call
from cupyengine.device.source.sources import Source
from cupyengine.device.source.variables import list_constants, with_dynamic_shared
from cupyengine.errors import InputError

_MAIN = "static void emu_main() { emu::run_main(main); }\nEMU_MODULE(emu_main)"


class Program:
    """`entry` is `main`, or another host function whose parameters are pointers and numbers, or none."""

    def __init__(self, source: Source, entry: str | None, timeout: float) -> None:
        compiler = host_compiler.find_compiler()
        if (why := sanitizer_missing()) or not compiler:
            raise InputError(f"cannot run {source.path.name}: {why}")
        body = rewrite_launches(with_dynamic_shared(source.text))
        module = _MAIN if entry == "main" else f"EMU_MODULE({entry or '+[] {}'})"
        text = f"#include <cuda_runtime.h>\n{body}\n{OWN_LINES}\n{module}\n"
        with blaming_the_cpu(source):
            built = build_sanitized(compiler, text, (f"-I{HOST_API_DIR}", "-D__CUDA_ARCH__=900"), source.path)
        self.counts: dict[str, Counts] = {}
        self._timeout = timeout
        self._watch = Watch(source, *built, program=True)
        self._check_static_sizes()
        if fault := misplaced_call(source):
            raise Finding(fault)

        self._runtime = runtime = self._watch.runtime
        runtime.emu_run_program.restype = runtime.emu_unwritten.restype = ctypes.c_char_p
        runtime.emu_unwritten.argtypes = [ctypes.c_void_p]
        runtime.emu_give.restype = ctypes.c_void_p
        runtime.emu_give.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    def run_main(self) -> int:
        """Returns its exit status. Each kernel's first launch is counted."""
        return self._run(b"", Counting.FIRST_LAUNCHES)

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

    def _run(self, slots: bytes, counting: Counting) -> int:
        watch, status = self._watch, ctypes.c_int()
        self._regions = watch.arm((), counting, self._timeout)
        failure = self._runtime.emu_run_program(watch.module, slots, ctypes.byref(status))
        if failure and (needs := re.search(rb"@needs\{(.*?)\}", failure)):
            raise NeedsGpu(watch.source, needs[1].decode())
        if failure:
            raise watch.finding(failure)
        watch.collect(lambda kernel: self.counts.setdefault(kernel, Counts(kernel, watch.source)))
        return status.value

    def _check_static_sizes(self) -> None:
        """nvcc would refuse these."""
        source, sizes = self._watch.source, Counter[tuple[str, int]]()
        constants = list_constants(source)
        for variable in self._watch.variables:
            if variable.shared:
                owner = variable.full_name.rpartition("::")[0] or variable.name
                sizes[f"static shared memory in {owner}", STATIC_SHARED_LIMIT] += variable.nbytes
            elif variable.name in constants:
                sizes["__constant__ memory", CONSTANT_LIMIT] += variable.nbytes
        for (what, limit), nbytes in sizes.items():
            if nbytes > limit:
                raise Finding(f"{source.path.name}: {nbytes} bytes of {what} are above the limit of {limit}")
