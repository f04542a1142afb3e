from collections import OrderedDict

from cupyengine.plugin import CachedBlock, Eviction, Limits, Variant, hookimpl


class Lru(Eviction):
    """The block that has been idle longest."""

    name = "lru"
    priority = 10
    features = ("missing_blocks",)

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._idle: OrderedDict[CachedBlock, None] = OrderedDict()

    def hit(self, block: CachedBlock) -> None:
        self._idle.pop(block, None)

    def release(self, block: CachedBlock) -> None:
        self._idle[block] = None

    def victim(self) -> CachedBlock:
        return self._idle.popitem(last=False)[0]


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Lru]
