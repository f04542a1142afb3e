"""When a sequence should wait for a shared prefix, and how it can do without one."""

from collections.abc import Iterable

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.engine.request import Sequence


class PendingPrefixes:
    """The prompts that are being computed. Their blocks can be shared only after `commit`."""

    def __init__(self, allocator: Allocator, running: Iterable[Sequence]) -> None:
        self._allocator = allocator
        self._block_size = allocator.limits.block_size
        self._by_first_block: dict[bytes, list[Sequence]] = {}
        for seq in running if allocator.caches_prefixes else ():
            if seq.num_computed < seq.prompt_len:
                self.add(seq)

    def add(self, seq: Sequence) -> None:
        if self._allocator.caches_prefixes:
            self._by_first_block.setdefault(self._key(seq), []).append(seq)

    def cover(self, seq: Sequence) -> bool:
        """Whether the first block that `seq` would compute is already on its way."""
        if not self._by_first_block or not (others := self._by_first_block.get(self._key(seq))):
            return False
        end = self._allocator.match(seq) + self._block_size
        return end < len(seq) and any(
            other.num_computed < end <= other.prompt_len
            and np.array_equal(other.tokens[:end], seq.tokens[:end])
            for other in others
        )

    def _key(self, seq: Sequence) -> bytes:
        return seq.tokens[: self._block_size].tobytes()


class Head:
    """Shows an allocator only the start of a sequence, so that no more than `hit_len` tokens can hit."""

    def __init__(self, seq: Sequence, hit_len: int) -> None:
        self.id, self.prompt_len, self.max_tokens = seq.id, seq.prompt_len, seq.max_tokens
        self.tokens, self.num_computed, self.priority = seq.tokens[: hit_len + 1], 0, seq.priority
