"""The allocator's contract. It hands out block ids; the engine owns layout, writes and copies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeAlias

from cupyengine.cache.pool import DROPPED, BlockPool
from cupyengine.device.dtypes import HostArray
from cupyengine.variant import Limits, Variant

Copies: TypeAlias = list[tuple[int, int]]
"""(source, destination) blocks, which the engine copies in order before its next write."""


class Seq(Protocol):
    """What an allocator may read of a sequence. It changes none of it."""

    @property
    def id(self) -> int: ...
    @property
    def tokens(self) -> HostArray:
        """int32: the prompt, then the output so far."""

    @property
    def num_computed(self) -> int:
        """How many of the tokens have their keys and values in the cache."""

    @property
    def prompt_len(self) -> int: ...
    @property
    def max_tokens(self) -> int:
        """The most that it will generate. The last of them is never cached."""

    @property
    def priority(self) -> int:
        """Its request's. The lower it is, the more urgent."""


@dataclass(frozen=True)
class Usage:
    """Blocks by state. The first three add up to the pool, and a shared block counts once."""

    used: int
    free: int
    evictable: int = 0
    """Held by no sequence, but kept for a later hit."""
    rounding: int = 0
    """Of the used ones, those in no sequence's table, such as what a buddy allocator adds."""


class Allocator(Variant, ABC):
    """
    A sequence lives from `admit` or `fork` to `release`. A preempted one is released, and later
    admitted again with its output so far. This base keeps a table per sequence over a `BlockPool`.
    """

    kind = "allocator"
    caches_prefixes: ClassVar[bool] = False
    """Whether `admit` can hit. If so, a request waits for a prefix that another is computing."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.pool = BlockPool(limits.num_blocks)
        self.tables: dict[int, list[int]] = {}

    def can_ever_fit(self, seq: Seq) -> bool:
        """Whether the sequence could run to its end alone. Changes nothing, and needs no tokens."""
        return self.limits.blocks_for(seq.prompt_len + seq.max_tokens - 1) <= self.limits.num_blocks

    def match(self, seq: Seq) -> int:
        """What `admit` would return now. Changes nothing."""
        return 0

    def admit(self, seq: Seq) -> int:
        """
        Starts a table with the cached blocks of the sequence's prefix, and returns their tokens: whole
        computed blocks, leaving at least one token to compute. It takes no free block, so cannot fail.
        """
        self.tables[seq.id] = []
        return 0

    @abstractmethod
    def reserve(self, seq: Seq, upto: int) -> Copies | None:
        """
        Makes positions from `seq.num_computed` to `upto` writable by this sequence alone, or returns
        None and changes nothing. The engine asks again only for a further block, or after a fork.
        It may move any block of any table, if it returns the copy from the old place to the new.
        """

    @abstractmethod
    def fork(self, parent: Seq, child: Seq) -> Copies | None:
        """Starts `child` with the parent's `num_computed` tokens, or returns None and changes nothing."""

    def commit(self, seq: Seq) -> None:
        """`seq.num_computed` has passed the end of a block, which others may share from now on."""

    def drop(self, seq: Seq, indexes: list[int]) -> None:
        """
        Feature `missing_blocks`. The sequence gives up the blocks at these places of its table, which holds
        DROPPED there from now on, as a fork's does. They are full and computed, and never the last that is.
        """
        table = self.tables[seq.id]
        for index in indexes:
            self.pool.drop(table[index])
            table[index] = DROPPED

    def release(self, seq: Seq) -> None:
        for block in reversed(self.tables.pop(seq.id)):
            if block != DROPPED:
                self.pool.drop(block)

    def blocks(self, seq: Seq) -> Sequence[int]:
        """The sequence's table, in constant time. Only `drop`, or a copy from `reserve`, changes an entry."""
        return self.tables[seq.id]

    def usage(self) -> Usage:
        """In constant time: the engine asks at every step."""
        return Usage(used=self.pool.num_blocks - self.pool.num_free, free=self.pool.num_free)
