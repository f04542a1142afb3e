"""The sequences that wait for a seat, in the order in which they should get one."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice

from cupyengine.cache.allocator import Allocator
from cupyengine.engine.request import Sequence


class FirstComeFirstServed:
    def __init__(self) -> None:
        self._queue: OrderedDict[int, Sequence] = OrderedDict()

    def __len__(self) -> int:
        return len(self._queue)

    def __iter__(self) -> Iterator[Sequence]:
        """The queue must not change meanwhile."""
        return iter(self._queue.values())

    def add(self, seq: Sequence, *, first: bool = False) -> None:
        """`first` is for one that has had its turn already: a preempted one, or a fork with no room."""
        self._queue[seq.id] = seq
        self._queue.move_to_end(seq.id, last=not first)

    def discard(self, seq: Sequence) -> None:
        self._queue.pop(seq.id, None)


class LongestPrefixFirst(FirstComeFirstServed):
    """
    Of the oldest `window`, those with most cached tokens go first, before their prefix is evicted.
    One that has been overtaken `patience` times is overtaken no more, so nobody starves.
    """

    def __init__(self, allocator: Allocator, window: int = 128, patience: int = 128) -> None:
        super().__init__()
        self._allocator, self._window, self._patience = allocator, window, patience
        self._overtaken: dict[int, int] = {}

    def __iter__(self) -> Iterator[Sequence]:
        arrivals = super().__iter__()
        patient = []
        for seq in islice(arrivals, self._window):
            if self._overtaken[seq.id] >= self._patience:
                yield seq
            else:
                patient.append(seq)
        yield from sorted(patient, key=self._allocator.match, reverse=True)  # ties keep their order
        yield from arrivals

    def add(self, seq: Sequence, *, first: bool = False) -> None:
        super().add(seq, first=first)
        self._overtaken[seq.id] = self._patience if first else 0

    def discard(self, seq: Sequence) -> None:
        if self._overtaken.pop(seq.id, None) is None:
            return
        for earlier in islice(self._queue, self._window):
            if earlier == seq.id:
                break
            self._overtaken[earlier] += 1
        super().discard(seq)
