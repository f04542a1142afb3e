"""The sequences that wait for a seat, in the order in which they should get one."""

from collections import OrderedDict
from collections.abc import Iterator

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
