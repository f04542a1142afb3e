from collections import OrderedDict

from cupyengine.plugin import CachedBlock, Eviction, Limits, Variant, hookimpl

_MOST_REUSES = 3  # more earn nothing, so that a prefix which was once popular can still leave
_BONUS = 0.5  # for each reuse, as a share of the mean wait
_REMEMBERED_POOLS = 16
_MOST_REMEMBERED = 2**20


class Reuse(Eviction):
    """LRU with a bonus for each earlier reuse, which is remembered after eviction.

    Most prefixes never come back, and one that has come back is likely to again. Time is counted in
    inserted blocks. The bonus follows how long blocks wait for their first reuse, so it needs no tuning.
    """

    name = "reuse"
    features = ("missing_blocks",)

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._now = 0
        self._reuses: dict[CachedBlock, int] = {}
        # By number of reuses: the idle blocks, oldest first, with the time of their release.
        self._idle: list[OrderedDict[CachedBlock, int]] = [OrderedDict() for _ in range(_MOST_REUSES + 1)]
        self._evicted: OrderedDict[int, tuple[int, int]] = OrderedDict()  # by key: reuses, time of release
        self._remembered = min(_REMEMBERED_POOLS * limits.num_blocks, _MOST_REMEMBERED)
        self._mean_wait, self._waits = 0.0, 0

    def insert(self, block: CachedBlock) -> None:
        self._now += 1
        self._reuses[block] = 0
        if earlier := self._evicted.pop(block.key, None):
            self._count(block, *earlier)

    def hit(self, block: CachedBlock) -> None:
        reuses = self._reuses[block]
        self._count(block, reuses, self._idle[reuses].pop(block, None))

    def release(self, block: CachedBlock) -> None:
        self._idle[self._reuses[block]][block] = self._now

    def victim(self) -> CachedBlock:
        best, soonest, bonus = 0, float("inf"), _BONUS * self._mean_wait
        for reuses, idle in enumerate(self._idle):
            if idle and (due := next(iter(idle.values())) + reuses * bonus) < soonest:
                best, soonest = reuses, due
        block, released = self._idle[best].popitem(last=False)
        self._evicted[block.key] = self._reuses.pop(block), released
        if len(self._evicted) > self._remembered:
            self._evicted.popitem(last=False)
        return block

    def _count(self, block: CachedBlock, reuses: int, released: int | None) -> None:
        self._reuses[block] = min(reuses + 1, _MOST_REUSES)
        if not reuses and released is not None:
            self._waits = min(self._waits + 1, self.limits.num_blocks)  # older waits fade
            self._mean_wait += (self._now - released - self._mean_wait) / self._waits


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Reuse]
