"""Where the cache's slots go, summed over steps, in the terms of the PagedAttention paper."""

from cupyengine.cache.allocator import Usage


class KvUsage:
    """
    `token_states` hold a token. `reserved` are held, and filled later. `internal` are held, and never
    filled. `external` are free in a step where the allocator refused a request, or lost to its rounding.
    """

    def __init__(self, block_size: int) -> None:
        self.steps = 0
        self.peak_blocks = 0
        self._block_size = block_size
        self._held = self._unfilled = self._internal = self._external = 0
        self._growth: dict[int, list[tuple[int, int]]] = {}

    def hold(self, seq_id: int, slots: int) -> None:
        """From this step on, the sequence's table has this many slots."""
        self._growth.setdefault(seq_id, []).append((self.steps, slots))

    def record(self, usage: Usage, unfilled: int, refused: bool) -> None:
        """One step, in which `unfilled` of the slots in tables hold no token yet."""
        self.steps += 1
        self.peak_blocks = max(self.peak_blocks, usage.used)
        self._held += (usage.used - usage.rounding) * self._block_size
        self._unfilled += unfilled
        self._external += (usage.rounding + refused * (usage.free + usage.evictable)) * self._block_size

    def note_peak(self, usage: Usage) -> None:
        """A step that was recorded has since taken more blocks, for drafts."""
        self.peak_blocks = max(self.peak_blocks, usage.used)

    def close(self, seq_id: int, filled: int) -> None:
        """Only now is it known which of the sequence's slots were never to be filled."""
        until = self.steps
        for since, slots in reversed(self._growth.pop(seq_id, [])):
            if slots <= filled:
                break
            self._internal += (slots - filled) * (until - since)
            until = since

    def add(self, other: "KvUsage") -> None:
        """Takes in the steps of another engine. Neither has a sequence open."""
        self.steps += other.steps
        self.peak_blocks = max(self.peak_blocks, other.peak_blocks)
        self._held += other._held
        self._unfilled += other._unfilled
        self._internal += other._internal
        self._external += other._external

    def shares(self) -> dict[str, float]:
        """They add up to 1, once a step has run."""
        slots = {
            "token_states": self._held - self._unfilled,
            "reserved": self._unfilled - self._internal,
            "internal": self._internal,
            "external": self._external,
        }
        total = self._held + self._external
        return {name: count / total if total else 0.0 for name, count in slots.items()}
