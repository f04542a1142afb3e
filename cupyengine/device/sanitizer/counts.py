"""What a kernel asks of a GPU's memory system, as counted by the sanitizer. None of it is a timing."""

import enum
from collections import Counter
from dataclasses import dataclass, field

from cupyengine.device.source.sources import Source


class Space(enum.IntEnum):  # as in sanitizer.h
    GLOBAL = 0
    SHARED = 1
    CONSTANT = 2
    UNCHECKED = 3
    HOST = 4


@dataclass
class Counts:
    """Summed over a kernel's launches. A request is one load or store by one warp."""

    kernel: str
    source: Source
    launches: int = 0
    moved: int = 0
    """Bytes in the distinct 32-byte sectors that each thread block reads, and those that it writes."""
    requested: int = 0
    """Bytes in the sectors that each request to global memory touches, as if there were no cache."""
    used: int = 0
    """Of the requested bytes, those that a lane asked for."""
    requests: Counter[Space] = field(default_factory=Counter)
    unused_at: Counter[str] = field(default_factory=Counter)
    """Requested bytes that no lane asked for, by `file.cu:line`."""
    conflicts_at: Counter[str] = field(default_factory=Counter)
    """Extra passes through shared memory that bank conflicts cause, by `file.cu:line`."""
    constant_replays: int = 0
    """Extra passes through constant memory, which serves a warp one address at a time."""

    @property
    def conflicts(self) -> int:
        return self.conflicts_at.total()

    def add(self, place: str, space: Space, requests: int, used: int, requested: int, replays: int) -> None:
        self.requests[space] += requests
        self.requested += requested
        self.used += used
        if requested > used:
            self.unused_at[place] += requested - used
        if space is Space.SHARED and replays:
            self.conflicts_at[place] += replays
        elif space is Space.CONSTANT:
            self.constant_replays += replays
