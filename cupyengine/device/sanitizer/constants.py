"""Tells weights from the arrays that change between launches, by what has written them."""

import weakref

from cupyengine.device.base import Array
from cupyengine.device.cpu.array import memory_of


class Constants:
    """
    Owns a record of the writes to each live allocation. Memory is constant until a kernel gets it as an
    output, or the host writes it a second time, as a check does with every input that is not a weight.
    """

    def __init__(self) -> None:
        self._allocations: dict[int, dict[tuple[int, int], bool]] = {}
        """For each range of addresses that has been written, whether it is still constant."""

    def __contains__(self, array: Array) -> bool:
        return all(self._overlapping(array))

    def host_writes(self, array: Array) -> None:
        self._ranges(array)[_range_of(array)] = not self._overlapping(array)

    def kernel_writes(self, array: Array) -> None:
        self._ranges(array)[_range_of(array)] = False

    def _overlapping(self, array: Array) -> list[bool]:
        start, end = _range_of(array)
        return [
            constant for (low, high), constant in self._ranges(array).items() if low < end and start < high
        ]

    def _ranges(self, array: Array) -> dict[tuple[int, int], bool]:
        allocation = memory_of(array).base
        if id(allocation) not in self._allocations:
            weakref.finalize(allocation, self._allocations.pop, id(allocation))
        return self._allocations.setdefault(id(allocation), {})


def _range_of(array: Array) -> tuple[int, int]:
    start = memory_of(array).ctypes.data
    return start, start + array.nbytes
