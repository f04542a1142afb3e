import bisect
from collections.abc import Callable, Iterable, Sequence

from cupyengine.plugin import Limits, Scheduling, Seq, Variant, hookimpl


def _rank(seq: Seq) -> tuple[int, int]:
    return seq.priority, seq.id


class Priority(Scheduling):
    """The lowest `priority` goes first, and the highest is preempted. Arrival breaks ties, as in vLLM."""

    name = "priority"
    features = ("priority",)

    def __init__(self, limits: Limits, cached_tokens: Callable[[Seq], int]) -> None:
        super().__init__(limits, cached_tokens)
        self._queue: list[Seq] = []

    def add(self, seq: Seq, resumed: bool) -> None:
        bisect.insort(self._queue, seq, key=_rank)

    def remove(self, seq: Seq) -> None:
        del self._queue[bisect.bisect_left(self._queue, _rank(seq), key=_rank)]

    def order(self) -> Iterable[Seq]:
        return self._queue

    def victim(self, running: Sequence[Seq]) -> Seq:
        return max(running, key=_rank)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Priority]
