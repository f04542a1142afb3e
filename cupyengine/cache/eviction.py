"""The eviction policy's contract: which cached block goes when the pool has no free one."""

from abc import ABC, abstractmethod

from cupyengine.variant import Limits, Variant


class CachedBlock:
    """A full, computed block that later requests can hit. It hashes by identity, so it can key a dict."""

    __slots__ = ("_children", "_dropped", "_ids", "_state", "depth", "key", "parent")

    def __init__(self, parent: "CachedBlock | None", key: int) -> None:
        self.parent = parent
        """The block before it in the prefix."""
        self.depth: int = parent.depth + 1 if parent else 0
        self.key = key
        """A hash of the whole prefix. It is the same if the block is evicted and computed again."""
        # The rest is `PrefixAllocator`'s.
        self._ids: list[int] = []
        self._children = 0
        self._dropped = False
        self._state = "held"


class Eviction(Variant, ABC):
    """
    A cached block is held by sequences, or idle. Only an idle one can be evicted; what a live sequence
    keeps is up to `Retention`. Each method runs once per block, so should take constant time.
    """

    kind = "eviction"

    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    def insert(self, block: CachedBlock) -> None:
        """A sequence has computed this block, and holds it."""

    @abstractmethod
    def hit(self, block: CachedBlock) -> None:
        """A further sequence holds it. Idle or not until now, it is no victim before its next `release`."""

    @abstractmethod
    def release(self, block: CachedBlock) -> None:
        """
        It is idle now. A prefix is released from its last block to its first. With the feature
        `missing_blocks`, a block that its sequence has dropped is released while later ones are still held.
        """

    @abstractmethod
    def victim(self) -> CachedBlock:
        """
        Forgets an idle block and returns it; there is one. If cached blocks continue its prefix, it goes
        after the last of them, and the policy is asked again. Should it be hit first, it is inserted anew.
        """
