"""Calls an allocator as the engine does, over a stand-in for the cache, and judges it after every call."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cupyengine.cache.allocator import Allocator, Copies, Usage
from cupyengine.cache.pool import DROPPED
from cupyengine.device import HostArray, int32
from cupyengine.lab.compare import Mismatch, require

Prefix = tuple[int, ...]


@dataclass
class ModelSeq:
    id: int
    known: list[int]
    prompt_len: int
    max_tokens: int
    priority: int = 0
    num_computed: int = 0
    written: int = 0
    """A step ahead of `num_computed`, while that step is in flight."""
    writable: int = 0
    table: list[int] = field(default_factory=list)
    """As the device knows it."""
    dropped: set[int] = field(default_factory=set)

    @property
    def tokens(self) -> HostArray:
        return np.array(self.known, int32)

    def __str__(self) -> str:
        return f"s{self.id}"


class AllocatorModel:
    """
    Owns the live sequences, and a stand-in for the cache that they must read back. In place of keys and
    values, a slot holds the whole prefix up to its token, because they depend on all of it.
    """

    def __init__(self, allocator: Allocator, calls: list[str]) -> None:
        """Every call that can change the allocator is added to `calls`."""
        self.allocator, self.limits = allocator, allocator.limits
        self.live: dict[int, ModelSeq] = {}
        self._calls = calls
        self._slots: dict[tuple[int, int], Prefix] = {}

    def admit(self, seq: ModelSeq) -> None:
        """Leaves the sequence out of `live` if there is no room for it."""
        size, before = self.limits.block_size, self._state()
        seq.num_computed = seq.written = seq.writable = 0
        seq.table, seq.dropped = [], set()
        fits, expected = self.allocator.can_ever_fit(seq), self.allocator.match(seq)
        require(self._state() == before, f"can_ever_fit({seq}) or match({seq}) changed the allocator")
        if not fits:
            return
        cached = self._call("admit", seq, note=f"tokens {seq.known}, max_tokens {seq.max_tokens}")
        require(isinstance(cached, int | np.integer), "admit must return a number of tokens")
        require(cached == expected, f"admit returned {cached}, but match had returned {expected}")
        require(not cached or self.allocator.caches_prefixes, "admit hit, but caches_prefixes is False")
        require(cached % size == 0, f"admit returned {cached} tokens, but only whole blocks can be shared")
        require(0 <= cached < len(seq.known), f"admit returned {cached} tokens, which leaves none to compute")
        require(self.allocator.usage().free >= before[0].free, "admit took a free block")
        seq.num_computed = seq.written = cached
        self.live[seq.id] = seq
        self._audit(
            "admit may hit only blocks that were committed with this very prefix, and not reused since"
        )
        if not self._reserve(seq, len(seq.known), admitting=True):
            self.release(seq)

    def launch(self, seq: ModelSeq, count: int) -> None:
        """Writes up to `count` further tokens, then retires the step before, as the engine does."""
        size, start = self.limits.block_size, seq.written
        end = min(start + count, len(seq.known))
        if end > seq.writable and not self._reserve(seq, end):
            self.release(seq)
            if not self.live:
                self.admit(seq)
            return
        for position in range(start, end):
            block = seq.table[position // size]
            for other in self.live.values():
                require(
                    other is seq or block not in other.table,
                    f"{seq} is to write position {position} in block {block}, which {other} holds too; "
                    "a block in use must not be handed out, and a shared one must be copied before a write",
                )
            self._slots[block, position % size] = tuple(seq.known[: position + 1])
        self.retire(seq)
        seq.written = end
        self._calls.append(f"# a step writes positions {start} to {end - 1} of {seq}")

    def retire(self, seq: ModelSeq) -> None:
        size = self.limits.block_size
        filled, seq.num_computed = seq.written // size > seq.num_computed // size, seq.written
        if filled:
            self._call("commit", seq, note=f"num_computed {seq.num_computed}")
            self._audit()

    def fork(self, parent: ModelSeq, child: ModelSeq) -> None:
        self.retire(parent)
        child.num_computed = child.written = parent.num_computed
        before = self._state()
        copies = self._call("fork", parent, child, note=f"num_computed {parent.num_computed}")
        if copies is None:
            require(self._state() == before, "fork returned None, but changed the tables or usage()")
            return
        self.live[child.id] = child
        parent.writable = 0
        child.dropped = parent.dropped.copy()
        self._copy(copies)
        self._audit("fork must share or copy every block that the parent has computed")

    def drop(self, seq: ModelSeq, bits: int) -> None:
        """Of the full blocks but the last, drops those whose bit is set, if the allocator can."""
        last = seq.num_computed // self.limits.block_size - 1
        indexes = [index for index in range(last) if bits >> index & 1 and index not in seq.dropped]
        if indexes and "missing_blocks" in self.allocator.features:
            self._call("drop", seq, indexes)
            seq.dropped.update(indexes)
            seq.table = [DROPPED if index in seq.dropped else block for index, block in enumerate(seq.table)]
            self._audit()

    def release(self, seq: ModelSeq) -> None:
        del self.live[seq.id]
        self._call("release", seq)
        self._audit()

    def _reserve(self, seq: ModelSeq, upto: int, *, admitting: bool = False) -> bool:
        before, needed = self._state(), self.limits.blocks_for(upto)
        copies = self._call("reserve", seq, upto, note=f"num_computed {seq.num_computed}")
        if copies is None:
            require(self._state() == before, "reserve returned None, but changed the tables or usage()")
            require(  # one that grows is preempted instead, and may then fit
                len(self.live) > 1 or not admitting,
                f"reserve refused {seq}, which runs alone and which can_ever_fit took; {before[0]}",
            )
            return False
        self._copy(copies)
        held = len(self.allocator.blocks(seq))
        require(held >= needed, f"{upto} tokens need {needed} blocks, but the table of {seq} has {held}")
        self._follow_moves(seq, copies)
        seq.writable = needed * self.limits.block_size
        self._audit("reserve must return the copy of a block that it replaces")
        return True

    def _follow_moves(self, seq: ModelSeq, copies: Copies) -> None:
        """The engine sends the device the table of `seq` again, or every table if the copies go elsewhere."""
        destinations = {destination for _, destination in copies}
        for each in [seq] if destinations.issubset(self.allocator.blocks(seq)) else self.live.values():
            moved = zip(each.table, self.allocator.blocks(each), strict=False)
            each.table = [new if new in destinations else old for old, new in moved]

    def _copy(self, copies: Copies) -> None:
        require(isinstance(copies, list), f"expected a list of copies or None, not {copies!r}")
        for source, destination in copies:
            self._require_blocks([source, destination], "a copy")
            for offset in range(self.limits.block_size):
                self._slots[destination, offset] = self._slots.get((source, offset), ())

    def _call(self, method: str, *arguments: object, note: str = "") -> Any:
        call, note = f"{method}({', '.join(map(str, arguments))})", note and f"  # {note}"
        self._calls.append(call + note)
        result = getattr(self.allocator, method)(*arguments)
        if method not in ("commit", "drop", "release"):
            self._calls[-1] = f"{call} -> {result}{note}"
        return result

    def _state(self) -> tuple[Usage, list[list[int]]]:
        return self.allocator.usage(), [list(self.allocator.blocks(seq)) for seq in self.live.values()]

    def _require_blocks(self, blocks: list[int], where: str) -> None:
        for block in blocks:
            if not (isinstance(block, int | np.integer) and 0 <= block < self.limits.num_blocks):
                raise Mismatch(f"{where} has block {block!r}, outside the pool of {self.limits.num_blocks}")

    def _audit(self, hint: str = "") -> None:
        usage, tables = self._state()
        for seq, table in zip(self.live.values(), tables, strict=True):
            if table != seq.table:
                kept = [block for index, block in enumerate(table) if index not in seq.dropped]
                self._require_blocks(kept, f"the table of {seq}")
                require(
                    all(table[index] == DROPPED for index in seq.dropped),
                    f"the table of {seq} is {table}, but must have DROPPED at {sorted(seq.dropped)}",
                )
                require(
                    table[: len(seq.table)] == seq.table,
                    f"the table of {seq} went from {seq.table} to {table}; the device keeps each table, so "
                    "an entry may change only through a copy that reserve returns",
                )
                seq.table = table
            self._read_back(seq, hint)
            if len(set(table) - {DROPPED}) < len(table) - len(seq.dropped):
                raise Mismatch(f"the table of {seq} has a block twice: {table}")
        holders = Counter(block for table in tables for block in table if block != DROPPED)
        counts = (usage.used, usage.free, usage.evictable)
        if sum(counts) != self.limits.num_blocks or min(*counts, usage.rounding) < 0:
            raise Mismatch(f"{usage} does not add up to the pool of {self.limits.num_blocks} blocks")
        if (held := usage.used - usage.rounding) != len(holders):
            cause = "blocks have leaked" if held > len(holders) else "a block in use is counted as free"
            raise Mismatch(f"{usage}, but the live sequences hold {len(holders)} blocks: {cause}")
        require(tables or not usage.used, f"{usage}, but no sequence is live: blocks have leaked")

    def _read_back(self, seq: ModelSeq, hint: str) -> None:
        size, known = self.limits.block_size, tuple(seq.known)
        if len(seq.table) * size < seq.written:
            raise Mismatch(f"{seq} has {seq.written} computed tokens, but its table is only {seq.table}")
        for position in range(seq.written):
            block = seq.table[position // size]
            if block == DROPPED:
                continue
            if (found := self._slots.get((block, position % size))) != known[: position + 1]:
                holds = f"was computed from tokens {list(found)}" if found else "was never computed"
                raise Mismatch(
                    f"{seq} reads position {position} from block {block}, where it {holds}; "
                    f"its own tokens are {seq.known[: position + 1]}{hint and '; ' + hint}"
                )
