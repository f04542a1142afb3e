"""How far each sequence has come: its state and, while it has a seat, its lengths."""

import enum

import numpy as np


class State(enum.Enum):
    """
    Only the scheduler changes a sequence's state:

        NEW -> WAITING <-> RUNNING <-> PAUSED,  and from any of them to FINISHED

    A fork, or a resumed sequence, runs at once if it has a seat and waits if not.
    """

    NEW = enum.auto()
    """Not yet submitted, or a sample that is yet to fork from the first one's prompt."""
    WAITING = enum.auto()
    """In the queue, with no seat and no blocks. If it was preempted, it will be recomputed."""
    RUNNING = enum.auto()
    """It has a seat and blocks."""
    PAUSED = enum.auto()
    """It has sampled a token, and waits for `Scheduler.resume`, as a beam does. It may lose its seat."""
    FINISHED = enum.auto()


class Progress:
    """
    Owns every length of the seated sequences, in tokens and by seat. They are arrays, so that a step of
    256 sequences is scheduled with a few NumPy calls. Between steps, for each seat:

        computed_len <= scheduled_len <= min(known_len, limit_len)
        scheduled_len <= table_len, and reserved_len <= table_len
        len(seq) <= known_len <= len(seq) + 1, and given_len <= len(seq)

    Tokens from `computed_len` to `scheduled_len` are in flight, and those from there to `known_len` are
    what later steps have to compute. A decoding sequence has one of each.
    """

    def __init__(self, seats: int) -> None:
        self.computed_len = [0] * seats
        """Tokens whose step has retired. It is a list, since steps retire a row at a time."""
        self.scheduled_len = np.zeros(seats, np.int64)
        """Tokens that some step has been given."""
        self.known_len = np.zeros(seats, np.int64)
        """Tokens that the device knows, including one that is still being sampled."""
        self.limit_len = np.zeros(seats, np.int64)
        """How far it may be scheduled before it ends, pauses, forks or has to drop blocks."""
        self.reserved_len = np.zeros(seats, np.int64)
        """How far it may write without asking the allocator. A fork resets it, for copy-on-write."""
        self.table_len = np.zeros(seats, np.int64)
        """Positions that the allocator's block table covers."""
        self.mapped_len = np.zeros(seats, np.int64)
        """Positions for which the device's copy of that table is up to date."""
        self.given_len = np.zeros(seats, np.int64)
        """Tokens that the host has to upload. The device samples the later ones itself."""

    def start(self, seat: int, length: int, computed: int) -> None:
        """A sequence of `length` tokens takes the seat, with `computed` of them in the cache."""
        self.computed_len[seat] = self.scheduled_len[seat] = computed
        self.known_len[seat] = self.given_len[seat] = length
        self.reserved_len[seat] = self.mapped_len[seat] = 0

    def accept(self, seat: int, length: int, drafts: int) -> None:
        """A step has verified the drafts after `length` tokens, and this many of them were right."""
        self.given_len[seat], self.scheduled_len[seat] = length, length + drafts
        self.known_len[seat] = length + drafts + 1

    def holds(self, seat: int, length: int) -> bool:
        """Whether the invariants are true of this seat, whose sequence has `length` tokens."""
        scheduled, known = self.scheduled_len[seat], self.known_len[seat]
        return bool(
            self.computed_len[seat] <= scheduled <= min(known, self.limit_len[seat])
            and max(scheduled, self.reserved_len[seat]) <= self.table_len[seat]
            and self.given_len[seat] <= length <= known <= length + 1
        )
