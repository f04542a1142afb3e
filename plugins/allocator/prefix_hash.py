from collections.abc import Callable

from cupyengine.plugin import CachedBlock, Eviction, HostArray, Limits, PrefixAllocator, Variant, hookimpl


class PrefixHash(PrefixAllocator):
    """vLLM's flat table of full blocks, each under a hash of its tokens and of the hash before it.

    A hash only finds candidates. A hit needs the same parent and the same tokens, so a collision is a miss.
    """

    name = "prefix_hash"
    priority = 20
    features = ("missing_blocks",)

    def __init__(self, limits: Limits, *, eviction: Callable[[Limits], Eviction]) -> None:
        super().__init__(limits, eviction=eviction)
        self._buckets: dict[int, dict[CachedBlock, bytes]] = {}

    def lookup(self, tokens: HostArray) -> list[CachedBlock]:
        found: list[CachedBlock] = []
        block = None
        for row in tokens.reshape(-1, self.limits.block_size):
            own = row.tobytes()
            if not (block := self._find(self.chain_hash(block, own), block, own)):
                break
            found.append(block)
        return found

    def insert(self, block: CachedBlock, tokens: bytes) -> CachedBlock:
        if earlier := self._find(block.key, block.parent, tokens):
            return earlier
        self._buckets.setdefault(block.key, {})[block] = tokens
        return block

    def remove(self, block: CachedBlock) -> None:
        bucket = self._buckets[block.key]
        del bucket[block]
        if not bucket:
            del self._buckets[block.key]

    def _find(self, key: int, parent: CachedBlock | None, tokens: bytes) -> CachedBlock | None:
        if bucket := self._buckets.get(key):
            for block, own in bucket.items():
                if block.parent is parent and own == tokens:
                    return block
        return None


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [PrefixHash]
