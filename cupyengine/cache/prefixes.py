"""What the allocators that share prefixes have in common: everything but the index that finds a prefix."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from hashlib import blake2b
from itertools import takewhile

from cupyengine.cache.allocator import Allocator, Copies, Seq, Usage
from cupyengine.cache.eviction import CachedBlock, Eviction
from cupyengine.cache.pool import DROPPED
from cupyengine.device.dtypes import HostArray
from cupyengine.errors import InputError
from cupyengine.variant import Limits


class PrefixAllocator(Allocator):
    """
    Pages with copy-on-write, and keeps full blocks after their sequences end. A subclass is the index.

    The cache has a reference of its own to each block in it, so a cached block with one reference is idle.
    Sequences that compute the same block cannot trade it for one copy, as their tables are fixed. So a
    `CachedBlock` stands for all such twins, and the last to be released is kept. Thereby whoever holds a
    block holds its whole prefix, and every idle block can be reached by evicting leaves.

    `drop` breaks that: a sequence then holds a block and not its prefix. A dropped block is evicted by making
    it hollow: it stays in the index as its children's parent, but has no memory, and a hit stops before it.
    """

    caches_prefixes = True

    def __init__(self, limits: Limits, *, eviction: Callable[[Limits], Eviction]) -> None:
        super().__init__(limits)
        self._policy = eviction(limits)
        self._cached: list[CachedBlock | None] = [None] * limits.num_blocks  # by block id
        self._committed: dict[int, int] = {}  # by sequence: how many of its blocks are cached
        self._idle = 0
        # The sequence just admitted, and its hits with the states that they had. The policy hears of them
        # only once it is clear that the sequence stays.
        self._arriving: tuple[int, list[tuple[CachedBlock, str]]] | None = None

    @abstractmethod
    def lookup(self, tokens: HostArray) -> list[CachedBlock]:
        """The cached blocks that `tokens`, a whole number of blocks, begin with. Changes nothing."""

    @abstractmethod
    def insert(self, block: CachedBlock, tokens: bytes) -> CachedBlock:
        """Indexes and returns `block`, unless another has the same parent and tokens: then returns that."""

    @abstractmethod
    def remove(self, block: CachedBlock) -> None:
        """Takes a block out of the index. It is no other's parent."""

    def chain_hash(self, parent: CachedBlock | None, tokens: bytes) -> int:
        """The `key` of the block that holds `tokens` after `parent`."""
        before = parent.key.to_bytes(8) if parent else b""
        return int.from_bytes(blake2b(before + tokens, digest_size=8).digest())

    def match(self, seq: Seq) -> int:
        return len(self._hits(seq)) * self.limits.block_size

    def admit(self, seq: Seq) -> int:
        self._announce()
        hits = self._hits(seq)
        table = self.tables[seq.id] = self.pool.share_all([cached._ids[0] for cached in hits])
        self._arriving = seq.id, [(cached, self._hold(cached)) for cached in hits]
        self._committed[seq.id] = len(table)
        return len(table) * self.limits.block_size

    def reserve(self, seq: Seq, upto: int) -> Copies | None:
        growth = self.tables[seq.id], self.limits.blocks_for(upto), seq.num_computed // self.limits.block_size
        if (needed := self.pool.needed(*growth)) > self.pool.num_free + self._idle:
            return None
        self._announce()
        while needed > self.pool.num_free:
            self._evict()
        return self.pool.grow(*growth)

    def fork(self, parent: Seq, child: Seq) -> Copies | None:
        self._announce()
        shared = self.tables[parent.id][: self.limits.blocks_for(parent.num_computed)]
        self.tables[child.id] = self.pool.share_all(shared)
        self._committed[child.id] = self._committed[parent.id]
        return []

    def commit(self, seq: Seq) -> None:
        self._announce()
        table, size, tokens = self.tables[seq.id], self.limits.block_size, seq.tokens
        first, last = self._committed[seq.id], seq.num_computed // size
        cached = self._cached[table[first - 1]] if first else None
        for index in range(first, last):
            block = table[index]
            cached = self._cached[block] or self._keep(
                block, cached, tokens[index * size : (index + 1) * size].tobytes()
            )
        self._committed[seq.id] = last

    def release(self, seq: Seq) -> None:
        del self._committed[seq.id]
        if self._arriving and self._arriving[0] == seq.id:  # refused, so all goes back to how it was
            for block, (hit, state) in zip(self.tables.pop(seq.id), self._arriving[1], strict=True):
                self.pool.drop(block)
                hit._state = state
                self._idle += state != "held"
            self._arriving = None
            return
        self._announce()
        self._let_go(reversed(self.tables.pop(seq.id)))

    def drop(self, seq: Seq, indexes: list[int]) -> None:
        self._announce()
        table = self.tables[seq.id]
        blocks = [table[index] for index in reversed(indexes)]
        for index in indexes:
            if cached := self._cached[table[index]]:
                cached._dropped = True
            table[index] = DROPPED
        self._let_go(blocks)

    def usage(self) -> Usage:
        free = self.pool.num_free
        return Usage(self.pool.num_blocks - free - self._idle, free, self._idle)

    def _let_go(self, blocks: Iterable[int]) -> None:
        pool = self.pool
        for block in blocks:
            if block == DROPPED:
                continue
            pool.drop(block)
            if (cached := self._cached[block]) is None or pool.references[block] > 1:
                continue
            if len(cached._ids) > 1:
                self._forget(cached, block)
            else:
                cached._state = "idle"
                self._idle += 1
                self._policy.release(cached)

    def _hits(self, seq: Seq) -> list[CachedBlock]:
        tokens, size = seq.tokens, self.limits.block_size
        return list(
            takewhile(lambda cached: cached._ids, self.lookup(tokens[: (len(tokens) - 1) // size * size]))
        )

    def _hold(self, cached: CachedBlock) -> str:
        """Returns the state that it had."""
        state, cached._state = cached._state, "held"
        self._idle -= state in ("idle", "doomed")
        return state

    def _announce(self) -> None:
        if self._arriving:
            hits, self._arriving = self._arriving[1], None
            for cached, state in hits:
                self._tell_policy(cached, state)

    def _tell_policy(self, cached: CachedBlock, state: str) -> None:
        if state in ("doomed", "hollow"):  # the policy has forgotten it
            self._policy.insert(cached)
        else:
            self._policy.hit(cached)

    def _keep(self, block: int, parent: CachedBlock | None, tokens: bytes) -> CachedBlock:
        new = CachedBlock(parent, self.chain_hash(parent, tokens))
        cached = self._cached[block] = self.insert(new, tokens)
        if cached is new:
            if parent:
                parent._children += 1
            self._policy.insert(new)
        else:
            if cached._state in ("idle", "doomed"):
                self._forget(cached, cached._ids[0])
            self._tell_policy(cached, self._hold(cached))
        cached._ids.append(block)
        self.pool.share(block)
        return cached

    def _forget(self, cached: CachedBlock, block: int) -> None:
        cached._ids.remove(block)
        self._cached[block] = None
        self.pool.drop(block)

    def _evict(self) -> None:
        """Dooms the policy's victim. A doomed block goes as soon as no cached block continues it."""
        cached: CachedBlock | None = self._policy.victim()
        if not isinstance(cached, CachedBlock) or cached._state != "idle":
            raise InputError(f"eviction variant {self._policy.name!r}: victim() returned {_wrong(cached)}")
        cached._state = "doomed"
        if cached._dropped:  # what continues it may be held for a long time
            self._hollow(cached)
        while cached and cached._state in ("doomed", "hollow") and not cached._children:
            self.remove(cached)
            if cached._ids:
                self._hollow(cached)
            if cached := cached.parent:
                cached._children -= 1

    def _hollow(self, cached: CachedBlock) -> None:
        self._forget(cached, cached._ids[0])
        self._idle -= 1
        cached._state = "hollow"


def _wrong(victim: object) -> str:
    if not isinstance(victim, CachedBlock):
        return f"{victim!r}, not a block that release() was given"
    if victim._state == "held":
        return "a block that a sequence holds; hit() must take a block out of the running until its release()"
    return "a block that it had returned before"
