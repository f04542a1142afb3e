from collections import OrderedDict
from collections.abc import Callable, Iterable

from cupyengine.plugin import Limits, Scheduling, Seq, Variant, hookimpl


class FirstComeFirstServed(Scheduling):
    """The oldest goes first, and the newest is preempted."""

    name = "fcfs"
    priority = 10

    def __init__(self, limits: Limits, cached_tokens: Callable[[Seq], int]) -> None:
        super().__init__(limits, cached_tokens)
        self._queue: OrderedDict[int, Seq] = OrderedDict()

    def add(self, seq: Seq, resumed: bool) -> None:
        self._queue[seq.id] = seq
        self._queue.move_to_end(seq.id, last=not resumed)

    def remove(self, seq: Seq) -> None:
        del self._queue[seq.id]

    def order(self) -> Iterable[Seq]:
        return self._queue.values()


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [FirstComeFirstServed]
