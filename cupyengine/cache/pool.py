"""Block ids with reference counts."""


class BlockPool:
    """A block is free, or has one reference for each holder. Every operation takes constant time."""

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
