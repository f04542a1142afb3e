"""Block ids with reference counts."""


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
            self.share(block)
        return blocks

    def grow(self, table: list[int], count: int, unshare: int | None = None) -> list[tuple[int, int]]:
        """Appends `count` free blocks, moves entry `unshare` to one more, and returns the copy that needs."""
        copies = []
        if unshare is not None:
            source, table[unshare] = table[unshare], self.take()
            self.drop(source)
            copies.append((source, table[unshare]))
        for _ in range(count):
            table.append(self.take())
        return copies
