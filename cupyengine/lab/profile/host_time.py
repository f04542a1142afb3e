"""Divides the host's time among the phases of a step, and marks them for Nsight."""

import importlib
import importlib.util
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cupyengine.device import Device

_NVTX_DOMAIN = "cupyengine"


class HostTime:
    """Owns the seconds of each phase. Phases nest, and a moment counts only for the innermost."""

    def __init__(self, device: Device) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._emulated = device.capabilities.emulated
        self._phase: str | None = None
        self._since = 0.0
        has_nvtx = device.capabilities.cupy and importlib.util.find_spec("nvtx")
        self._nvtx: Any = importlib.import_module("nvtx") if has_nvtx else None

    def switch(self, phase: str | None) -> str | None:
        """Returns the phase that has ended."""
        now, ended = time.perf_counter(), self._phase
        if ended:
            self.seconds[ended] += now - self._since
        self._phase, self._since = phase, now
        return ended

    @contextmanager
    def phase(self, name: str | None) -> Iterator[None]:
        outer = self.switch(name)
        try:
            yield
        finally:
            self.switch(outer)

    @contextmanager
    def launching(self, name: str, *, executes: bool) -> Iterator[None]:
        """An emulated device does the work inside the launch, and that time is not the host's."""
        with self.nvtx_range(name), self.phase("emulation" if self._emulated and executes else self._phase):
            yield

    @contextmanager
    def nvtx_range(self, name: str) -> Iterator[None]:
        if self._nvtx:
            self._nvtx.push_range(name, domain=_NVTX_DOMAIN)
        try:
            yield
        finally:
            if self._nvtx:
                self._nvtx.pop_range(_NVTX_DOMAIN)
