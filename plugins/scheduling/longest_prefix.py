from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice

from cupyengine.plugin import Limits, Scheduling, Seq, Variant, hookimpl


class LongestPrefixFirst(Scheduling):
    """Of the oldest `window`, those with most cached tokens go first, before their prefix is evicted.

    One that has been overtaken `patience` times is overtaken no more, so nobody starves.
    """

    name = "longest_prefix"

    def __init__(
        self, limits: Limits, cached_tokens: Callable[[Seq], int], *, window: int = 128, patience: int = 128
    ) -> None:
        super().__init__(limits, cached_tokens)
        for option, value in (("window", window), ("patience", patience)):
            if type(value) is not int or value < 1:
                raise ValueError(f"{option} must be a positive integer, not {value!r}")
        self._window, self._patience = window, patience
        self._queue: OrderedDict[int, Seq] = OrderedDict()
        self._overtaken: dict[int, int] = {}

    def add(self, seq: Seq, resumed: bool) -> None:
        self._queue[seq.id] = seq
        self._queue.move_to_end(seq.id, last=not resumed)
        self._overtaken[seq.id] = self._patience if resumed else 0

    def remove(self, seq: Seq) -> None:
        for earlier in islice(self._queue, self._window):
            if earlier == seq.id:
                break
            self._overtaken[earlier] += 1
        del self._queue[seq.id], self._overtaken[seq.id]

    def order(self) -> Iterator[Seq]:
        arrivals = iter(self._queue.values())
        patient = []
        for seq in islice(arrivals, self._window):
            if self._overtaken[seq.id] >= self._patience:
                yield seq
            else:
                patient.append(seq)
        yield from sorted(patient, key=self.cached_tokens, reverse=True)  # ties keep their order
        yield from arrivals


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [LongestPrefixFirst]
