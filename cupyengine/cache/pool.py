"""Block ids with reference counts."""

DROPPED = -1
"""A table's entry for a block that its sequence has given up."""


class BlockPool:
    """A block is free, or has one reference for each holder. The time per block is constant."""

    def __init__(self, num_blocks: int) -> None:
        self.num_blocks = num_blocks
        self.references = [0] * num_blocks
        self._free = list(range(num_blocks - 1, -1, -1))

    @property
    def num_free(self) -> int:
        return len(self._free)

    def take(self) -> int:
        """A free block, now with one reference."""
        block = self._free.pop()
        self.references[block] = 1
        return block

    def share(self, block: int) -> None:
        assert self.references[block] > 0, f"block {block} is free"
        self.references[block] += 1

    def drop(self, block: int) -> None:
        """Gives up one reference. The last one frees the block."""
        assert self.references[block] > 0, f"block {block} is already free"
        self.references[block] -= 1
        if not self.references[block]:
            self._free.append(block)

    def share_all(self, blocks: list[int]) -> list[int]:
        for block in blocks:
            if block != DROPPED:
                self.share(block)
        return blocks

    def needed(self, table: list[int], length: int, writing: int) -> int:
        """The free blocks that `grow` would take."""
        return max(length - len(table), 0) + self._is_shared(table, writing)

    def grow(self, table: list[int], length: int, writing: int) -> list[tuple[int, int]]:
        """Extends `table` to `length`. If entry `writing` is shared, it moves, and its copy is returned."""
        copies = []
        if self._is_shared(table, writing):
            source, table[writing] = table[writing], self.take()
            self.drop(source)
            copies.append((source, table[writing]))
        for _ in range(length - len(table)):
            table.append(self.take())
        return copies

    def _is_shared(self, table: list[int], entry: int) -> bool:
        return entry < len(table) and self.references[table[entry]] > 1
