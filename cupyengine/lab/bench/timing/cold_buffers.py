"""One case's buffers on the device: shared by its variants, in enough copies that none stays in L2."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cupyengine.device import Device, HostArray
from cupyengine.lab.compare import Mismatch, compare, require_unchanged
from cupyengine.ops.cases.base import Arrays, Buffers, Case
from cupyengine.variant import ceil_div

CACHES_TOUCHED = 5
"""One pass over the copies touches this many times the L2."""
_MOST_COPIES = 32
_FEWEST_COPIES = 2
_THREADS = 256
_ELEMENTS_PER_PART = 2**20


@dataclass
class Draw:
    """Inputs, and their right answer."""

    arrays: Arrays
    expected: Arrays
    accepted: Arrays
    """The last outputs that passed. The same bits again need no second comparison."""


class ColdBuffers:
    """Owns the copies of the buffers, two draws of inputs with their answers, and what flushes L2."""

    def __init__(self, device: Device, case: Case) -> None:
        self.device = device
        constants = case.constants(np.random.default_rng(0))

        def draw(seed: int) -> Draw:
            arrays = constants | case.arrays(np.random.default_rng(seed))
            return Draw(arrays, case.expected(arrays), {})

        with ThreadPoolExecutor(2) as pool:  # at a GPU's sizes this takes longer than all the timing
            self.first, self.second = pool.map(draw, (1, 2))

        arrays, l2_bytes = self.first.arrays, device.capabilities.l2_bytes
        self.touched = min(case.cost().bytes, sum(array.nbytes for array in arrays.values()))
        wanted = ceil_div(CACHES_TOUCHED * l2_bytes, self.touched)
        count = min(max(wanted, _FEWEST_COPIES), _MOST_COPIES) if l2_bytes else 1
        self.stays_cold = 0 < wanted <= count
        """Whether one pass over the copies pushes the first of them out of the cache."""
        self.copies: list[Buffers] = [
            {name: device.empty(array.shape, array.dtype) for name, array in arrays.items()}
            for _ in range(count)
        ]
        if l2_bytes:
            self._filler = device.zeros((CACHES_TOUCHED * l2_bytes // 16, 4), np.uint32)
            self._sink = device.zeros(1, np.uint32)
            self._evict = device.kernel("bench/evict.cu", "evict")

    def load(self, draw: Draw) -> None:
        """Fills every copy. What is still to be written becomes NaN again."""
        first, *others = self.copies
        for name, array in draw.arrays.items():
            self.device.write(first[name], array)
            for other in others:
                self.device.copy(other[name], first[name])

    def evict(self) -> None:
        """Flushes L2. That also keeps the card busy while the host queues what comes next."""
        if self.device.capabilities.l2_bytes:
            pieces = len(self._filler)
            self._evict(ceil_div(pieces, _THREADS), _THREADS, self._filler, pieces, self._sink)

    def verify(self, draw: Draw, copy: int, *, inputs: bool, limit: float | None = None) -> None:
        """After one call on this copy. Raises Mismatch for a wrong output or, if asked, a changed input."""
        buffers = self.copies[copy]
        for name in [name for name in buffers if inputs and name not in draw.expected]:
            require_unchanged(name, self.device.to_host(buffers[name]), draw.arrays[name])
        for name, expected in draw.expected.items():
            got = self.device.to_host(buffers[name])
            bits = got.view(f"u{got.dtype.itemsize}")
            if limit is not None:
                compare(name, got, expected, limit=limit)
            elif name not in draw.accepted or not np.array_equal(bits, draw.accepted[name]):
                _compare_in_parts(name, got, expected)
                draw.accepted[name] = bits


def _compare_in_parts(name: str, got: HostArray, expected: HostArray) -> None:
    """Rows are judged one by one, so threads can share a large array."""
    parts = min(len(got), got.size // _ELEMENTS_PER_PART) if got.ndim > 1 else 1
    if parts > 1:
        with suppress(Mismatch), ThreadPoolExecutor() as pool:
            list(
                pool.map(compare, [name] * parts, np.array_split(got, parts), np.array_split(expected, parts))
            )
            return
    compare(name, got, expected)  # of the whole, so that the message has the right place
