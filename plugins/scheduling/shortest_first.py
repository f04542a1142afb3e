import bisect
import itertools
import math
from collections.abc import Callable, Iterable

from cupyengine.plugin import Limits, Scheduling, Seq, Variant, hookimpl


class ShortestFirst(Scheduling):
    """Shortest job first, by the prompt's length plus `max_tokens`.

    So that nobody starves, each later arrival makes a waiting request count as `aging` tokens shorter.
    """

    name = "shortest_first"

    def __init__(self, limits: Limits, cached_tokens: Callable[[Seq], int], *, aging: float = 1.0) -> None:
        super().__init__(limits, cached_tokens)
        if type(aging) not in (int, float) or not 0 <= aging < math.inf:
            raise ValueError(f"aging must be a number of tokens, 0 or more, not {aging!r}")
        self._aging = aging
        self._arrivals = itertools.count()
        self._queue: list[Seq] = []
        self._ranks: dict[int, tuple[float, int]] = {}

    def add(self, seq: Seq, resumed: bool) -> None:
        size = -math.inf if resumed else seq.prompt_len + seq.max_tokens + self._aging * next(self._arrivals)
        self._ranks[seq.id] = size, seq.id
        bisect.insort(self._queue, seq, key=self._rank)

    def remove(self, seq: Seq) -> None:
        del self._queue[bisect.bisect_left(self._queue, self._rank(seq), key=self._rank)]
        del self._ranks[seq.id]

    def order(self) -> Iterable[Seq]:
        return self._queue

    def _rank(self, seq: Seq) -> tuple[float, int]:
        return self._ranks[seq.id]


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [ShortestFirst]
