"""Device memory and pinned memory, which are both mappings of the host's."""

import bisect
import ctypes
import mmap
from dataclasses import dataclass

from tests.stand_in.errors import Refused

_POISON_LIMIT = 2**26  # a larger allocation stays untouched, so that a card's 80 GiB cost nothing
_MAP_FIXED, _MAP_NORESERVE, _PROT_NONE = 0x10, 0x4000, 0

_mmap = ctypes.CDLL(None).mmap
_mmap.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_mmap.restype = ctypes.c_ssize_t


@dataclass(frozen=True)
class Region:
    start: int
    nbytes: int
    card: object
    """None for pinned memory."""


class Memory:
    """Owns the regions that the driver knows. Any other address is pageable host memory."""

    def __init__(self):
        self._starts, self._regions = [], {}

    def allocate(self, nbytes, card):
        """Fresh memory holds NaN in every float type."""
        start = _map(0, max(nbytes, 1), mmap.PROT_READ | mmap.PROT_WRITE)
        if nbytes <= _POISON_LIMIT:
            ctypes.memset(start, 0xFF, nbytes)
        self.add(Region(start, nbytes, card))
        return start

    def free(self, start):
        """The addresses are never used again, so a graph that still has them faults."""
        if start not in self._regions:
            raise Refused("InvalidValue", f"{start:#x} is not the start of an allocation")
        region = self.remove(start)
        _map(start, max(region.nbytes, 1), _PROT_NONE)
        return region

    def add(self, region):
        if region.start not in self._regions:
            bisect.insort(self._starts, region.start)
        self._regions[region.start] = region

    def remove(self, start):
        del self._starts[bisect.bisect_left(self._starts, start)]
        return self._regions.pop(start)

    def find(self, address):
        at = bisect.bisect_right(self._starts, address)
        region = self._regions[self._starts[at - 1]] if at else None
        return region if region and address < region.start + region.nbytes else None

    def require(self, address, nbytes):
        region = self.find(address)
        if nbytes and not (region and region.card and address + nbytes <= region.start + region.nbytes):
            raise Refused("InvalidValue", f"{nbytes} bytes at {address:#x} are not in one device allocation")


def fill(address, value, nbytes):
    """Whole pages are zeroed by giving them back to the system."""
    if value == 0 and nbytes > _POISON_LIMIT and address % mmap.PAGESIZE == 0:
        whole = nbytes - nbytes % mmap.PAGESIZE
        _map(address, whole, mmap.PROT_READ | mmap.PROT_WRITE)
        address, nbytes = address + whole, nbytes - whole
    ctypes.memset(address, value, nbytes)


def _map(address, nbytes, protection):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | (_MAP_FIXED if address else 0)
    if (start := _mmap(address, nbytes, protection, flags, -1, 0)) == -1:
        raise Refused("MemoryAllocation", f"the host cannot map {nbytes} bytes")
    return start
