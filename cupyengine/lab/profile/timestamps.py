"""The device's clock, read by a kernel between the operations of a step."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from cupyengine.device import Device
from cupyengine.errors import InputError

SLOTS = 2**14
_IN_A_ROW = 65


class Timestamps:
    """Owns the slots that the kernel writes. Its launches are left out of the device's count."""

    def __init__(self, device: Device) -> None:
        if why := device.capabilities.no_kernels:
            raise InputError(f"--profile takes its times with a kernel, but {why}")
        self._device = device
        self._kernel = device.kernel("profile/timestamp.cu", "timestamp")
        self._slots = device.zeros(SLOTS, np.int64)

        # The device's clock is set by the host's, at a moment when the device is idle.
        self.take(0)
        device.to_host(self._slots[:1])
        self.take(0)
        self._origin_s = time.perf_counter()
        self._origin_ns = device.to_host(self._slots[:1])[0]

        def in_a_row() -> None:
            for slot in range(_IN_A_ROW):
                self.take(slot)

        device.capture(in_a_row).replay()
        eights = np.diff(self.read(_IN_A_ROW)()[::8])  # the clock may tick only once a microsecond
        self.cost_s: float = statistics.median(eights.tolist()) / 8
        """From one timestamp to the next in a graph, with nothing between them."""

    def take(self, slot: int) -> None:
        self._kernel(1, 1, self._slots, slot)
        self._device.launches -= 1

    def read(self, count: int) -> Callable[[], list[float]]:
        """Queues a copy of the first slots. Calling the result waits, and gives them on the host's clock."""
        wait = self._device.read(self._slots[:count])
        return lambda: list(map(float, (wait() - self._origin_ns) / 1e9 + self._origin_s))
