"""Applies a retention policy: gives a running sequence's blocks back once it no longer needs them.

Blocks are dropped when a step retires and has filled one. A mask is exact whenever that happens. Under a
budget, a sequence stops at each block that puts it over, so the same tokens see the same blocks however the
prompt is chunked.
"""

import bisect
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from cupyengine.cache.retention import Retention
from cupyengine.device import HostArray
from cupyengine.engine.request import Sequence
from cupyengine.errors import InputError, shorten
from cupyengine.variant import Limits

ReadScores = Callable[[int], HostArray]
"""From a seat, the attention that each of its blocks has had."""


@dataclass(slots=True)
class _Kept:
    held: list[int] = field(default_factory=list)
    """The indexes of the full blocks that the sequence still has."""
    full: int = 0
    """How many it has filled."""
    chosen: dict[int, list[int]] = field(default_factory=dict)
    """By `full`: what a policy by score has dropped. It outlasts a preemption, and is then replayed."""


@dataclass(frozen=True)
class _Peak:
    id: int
    prompt_len: int
    max_tokens: int = 1
    num_computed: int = 0
    priority: int = 0
    tokens: HostArray = field(default_factory=lambda: np.zeros(0, np.int32))


class BlockDropper:
    """Owns the record of which blocks each sequence keeps. An engine that keeps all has none."""

    def __init__(
        self, policy: Retention, limits: Limits, window: int, read_scores: ReadScores | None = None
    ) -> None:
        """No layer sees further back than `window`, sinks apart. It is the policy's, the model's or 0."""
        self.policy, self._limits, self.window, self._read_scores = policy, limits, window, read_scores
        self._sink_blocks = limits.blocks_for(policy.sinks)
        self._kept: dict[int, _Kept] = {}
        self.least_blocks = 1 + (policy.budget or self._sink_blocks + max(limits.blocks_for(window - 1), 1))
        """What a long sequence needs: the full blocks that it keeps, and one to write in."""
        self._most_blocks = self.least_blocks
        if not policy.budget:  # it may run ahead by two chunks, one of them in flight
            ahead = 2 * limits.blocks_for(limits.max_num_batched_tokens)
            self._most_blocks = min(self.least_blocks + ahead, limits.num_blocks)

    def at_its_peak(self, seq: Sequence) -> "_Peak":
        """A sequence that keeps everything, and needs as many blocks as this one does at once."""
        least = max(self.least_blocks * self._limits.block_size, self._untouched_len(seq))
        return _Peak(seq.id, min(seq.prompt_len + seq.max_tokens - 1, least))

    def limit_len(self, seq: Sequence) -> int:
        """How far it may be scheduled before it has to drop more."""
        kept = self._kept[seq.id]
        blocks = kept.full - len(kept.held) + self._most_blocks
        return max(blocks * self._limits.block_size, self._untouched_len(seq))

    def can_share(self, seq: Sequence) -> bool:
        """Whether its new blocks are what any sequence would compute from the same tokens."""
        return not self._kept[seq.id].chosen

    def start(self, seq: Sequence) -> tuple[int, int]:
        """
        It is being admitted, perhaps not for the first time. Returns how many of its tokens may come from
        the prefix cache, which it holds all at once at first, and how many it should take blocks for.
        """
        self._kept[seq.id] = replace(self._kept.get(seq.id, _Kept()), held=[], full=0)
        hit_len = (self._limits.num_blocks - 1) * self._limits.block_size
        return min(hit_len, seq.prompt_len) if self.policy.by_score else hit_len, min(
            len(seq), self.limit_len(seq)
        )

    def fork(self, parent: Sequence, child: Sequence) -> None:
        kept = self._kept[parent.id]
        self._kept[child.id] = _Kept(kept.held.copy(), kept.full, kept.chosen.copy())

    def forget(self, seq: Sequence) -> None:
        self._kept.pop(seq.id, None)

    def trim(self, seq: Sequence) -> list[int]:
        """The indexes of the blocks that its newly computed ones make needless."""
        kept, size, dropped = self._kept[seq.id], self._limits.block_size, []
        while kept.full < seq.num_computed // size:
            kept.held.append(kept.full)
            kept.full += 1
            dropped += self._hidden(kept)
            if 0 < self.policy.budget < len(kept.held) and kept.full * size >= self._untouched_len(seq):
                dropped += self._over_budget(seq, kept)
        return dropped

    def _untouched_len(self, seq: Sequence) -> int:
        """A policy by score is first asked at the end of the first block that has a decoded token."""
        size = self._limits.block_size
        return (seq.prompt_len // size + 1) * size if self.policy.by_score else 0

    def _hidden(self, kept: _Kept) -> list[int]:
        """Takes out the blocks that no later query sees. The last stays: a convolution's state is in it."""
        if not self.window:
            return []
        size = self._limits.block_size
        first_seen = min((kept.full * size - self.window + 1) // size, kept.full - 1)
        hidden = slice(*(bisect.bisect_left(kept.held, index) for index in (self._sink_blocks, first_seen)))
        indexes = kept.held[hidden]
        del kept.held[hidden]
        return indexes

    def _over_budget(self, seq: Sequence, kept: _Kept) -> list[int]:
        """Takes out what the policy chooses."""
        policy = self.policy
        if (indexes := kept.chosen.get(kept.full)) is None:
            scores = self._read_scores(seq.seat)[: kept.full] if self._read_scores else None
            indexes = self._checked(policy.drop(tuple(kept.held), scores), kept.held)
        if policy.by_score:
            kept.chosen[kept.full] = indexes
        kept.held = sorted(set(kept.held).difference(indexes))
        return indexes

    def _checked(self, answer: object, held: list[int]) -> list[int]:
        def fault(problem: str) -> InputError:
            return InputError(f"retention variant {self.policy.name!r}: drop({shorten(held)}) {problem}")

        try:
            indexes = sorted({operator.index(index) for index in answer})  # type: ignore[attr-defined]
        except TypeError:
            raise fault(f"must return indexes of blocks, not {shorten(answer)}") from None
        if wrong := set(indexes).difference(held[:-1]):
            raise fault(f"returned {min(wrong)}; it may drop any block that is held, but the last")
        if (left := len(held) - len(indexes)) > self.policy.budget:
            raise fault(f"leaves {left} blocks, above its budget of {self.policy.budget}")
        return indexes
