from collections.abc import Sequence

from cupyengine.plugin import Allocator, Copies, Limits, Seq, Usage, Variant, hookimpl

_RULES = ("max", "pow2", "oracle")


def _order(count: int) -> int:
    """Of the least power of two that is at least `count`."""
    return (count - 1).bit_length()


class _Buddies:
    """Aligned runs of 2^order blocks. A run splits in halves, which join again when both are free."""

    def __init__(self, num_blocks: int) -> None:
        self.num_free = num_blocks
        # By order, the starts of the free runs. At first there is one for each set bit of the pool's size.
        self._free: list[dict[int, None]] = [
            {num_blocks >> (order + 1) << (order + 1): None} if num_blocks >> order & 1 else {}
            for order in range(num_blocks.bit_length())
        ]

    def take(self, order: int) -> int | None:
        """The start of a run, cut from the smallest free one that will do."""
        for larger in range(order, len(self._free)):
            if self._free[larger]:
                start, _ = self._free[larger].popitem()
                for half in range(order, larger):
                    self._free[half][start + (1 << half)] = None
                self.num_free -= 1 << order
                return start
        return None

    def give(self, start: int, order: int) -> None:
        self.num_free += 1 << order
        while (buddy := start ^ (1 << order)) in self._free[order]:
            del self._free[order][buddy]
            start, order = min(start, buddy), order + 1
        self._free[order][start] = None


class Contiguous(Allocator):
    """The PagedAttention paper's baseline: one run of blocks up front, from a buddy allocator.

    The run has room for `max_model_len` tokens (`max`), for the prompt and `max_tokens` rounded up to a
    power of two (`pow2`), or for just the prompt and `max_tokens` (`oracle`).
    """

    name = "contiguous"

    def __init__(self, limits: Limits, *, reserve: str = "max") -> None:
        super().__init__(limits)
        self._rule = str(reserve).strip().lower()
        if self._rule not in _RULES:
            raise ValueError(f"reserve must be one of {', '.join(_RULES)}, not {reserve!r}")
        self._buddies = _Buddies(limits.num_blocks)
        self._runs: dict[int, range] = {}
        self._rounding = 0

    def can_ever_fit(self, seq: Seq) -> bool:
        return 1 << _order(self._needs(seq)) <= self.limits.num_blocks

    def admit(self, seq: Seq) -> int:
        self._runs[seq.id] = range(0)
        return 0

    def reserve(self, seq: Seq, upto: int) -> Copies | None:
        return [] if self._runs[seq.id] or self._place(seq) else None

    def fork(self, parent: Seq, child: Seq) -> Copies | None:
        if not self._place(child):
            return None
        computed = self._runs[parent.id][: self.limits.blocks_for(parent.num_computed)]
        return list(zip(computed, self._runs[child.id], strict=False))

    def release(self, seq: Seq) -> None:
        if run := self._runs.pop(seq.id):
            self._buddies.give(run.start, _order(len(run)))
            self._rounding -= (1 << _order(len(run))) - len(run)

    def blocks(self, seq: Seq) -> Sequence[int]:
        return self._runs[seq.id]

    def usage(self) -> Usage:
        free = self._buddies.num_free
        return Usage(used=self.limits.num_blocks - free, free=free, rounding=self._rounding)

    def _needs(self, seq: Seq) -> int:
        """In blocks, before the buddy allocator rounds them up."""
        tokens = self.limits.max_model_len
        if self._rule == "pow2":
            tokens = min(seq.prompt_len + (1 << _order(seq.max_tokens)), tokens)
        elif self._rule == "oracle":
            tokens = seq.prompt_len + seq.max_tokens - 1  # the last token is never cached
        return self.limits.blocks_for(tokens)

    def _place(self, seq: Seq) -> bool:
        count = self._needs(seq)
        if (start := self._buddies.take(_order(count))) is None:
            return False
        self._runs[seq.id] = range(start, start + count)
        self._rounding += (1 << _order(count)) - count
        return True


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Contiguous]
