"""Large arrays that hold NaN from the start, yet take memory only where they are written."""

import ctypes
import functools
import mmap
import os

import numpy as np

from cupyengine.device.dtypes import HostArray

_PATTERN_BYTES = 2**22
_LEAST_BYTES = 2**24
_MOST_BYTES = 2**35  # each 4 MiB is a mapping, and a process may have 65,530
_MAP_FIXED = 0x10


def poisoned(nbytes: int) -> HostArray | None:
    """
    Bytes of 0xFF, as copy-on-write mappings of one small file, with a page to spare after them.
    Filling the KV cache's GiB would take a second. None if the size is not for this, or the system refuses.
    """
    if not (_LEAST_BYTES <= nbytes <= _MOST_BYTES and hasattr(os, "memfd_create")):
        return None
    size = nbytes + mmap.PAGESIZE
    try:
        pattern, memory = _pattern(), np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    except OSError:
        return None
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    for start in range(0, size, _PATTERN_BYTES):
        address = memory.ctypes.data + start
        if _libc().mmap(address, min(_PATTERN_BYTES, size - start), access, flags, pattern, 0) != address:
            return None
    return memory[:nbytes]


@functools.cache
def _pattern() -> int:
    descriptor = os.memfd_create("poison")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(b"\xff" * _PATTERN_BYTES)
    return descriptor


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    return libc
