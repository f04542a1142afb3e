from collections.abc import Callable

import numpy as np

from cupyengine.plugin import (
    CachedBlock,
    Eviction,
    HostArray,
    Limits,
    PrefixAllocator,
    Variant,
    hookimpl,
    int32,
)


class _Node:
    """A run of blocks with no branch inside it. Its children are keyed by their first block's tokens."""

    __slots__ = ("blocks", "children", "parent", "tokens")

    def __init__(self, parent: "_Node | None") -> None:
        self.parent = parent or self
        self.blocks: list[CachedBlock] = []
        self.tokens = bytearray()
        self.children: dict[bytes, _Node] = {}


class Radix(PrefixAllocator):
    """SGLang's prefix tree: a run of blocks matches in one comparison, and splits where prompts part."""

    name = "radix"
    priority = 30
    features = ("missing_blocks",)

    def __init__(self, limits: Limits, *, eviction: Callable[[Limits], Eviction]) -> None:
        super().__init__(limits, eviction=eviction)
        self._width = limits.block_size * int32.itemsize  # of a block's tokens, in bytes
        self._root = _Node(None)
        self._nodes: dict[CachedBlock, _Node] = {}

    def lookup(self, tokens: HostArray) -> list[CachedBlock]:
        found: list[CachedBlock] = []
        node, size = self._root, self.limits.block_size
        while child := node.children.get(tokens[:size].tobytes()):
            length = min(len(child.blocks) * size, len(tokens))
            differs = np.frombuffer(child.tokens, int32, length) != tokens[:length]
            if differs.any():
                return found + child.blocks[: differs.argmax() // size]
            found += child.blocks[: length // size]
            node, tokens = child, tokens[length:]
        return found

    def insert(self, block: CachedBlock, tokens: bytes) -> CachedBlock:
        node = self._nodes[block.parent] if block.parent else self._root
        if block.parent and block.parent is not node.blocks[-1]:
            at = block.depth - node.blocks[0].depth
            if node.tokens.startswith(tokens, at * self._width):
                return node.blocks[at]
            node = self._split(node, at)
        if node.children or node is self._root:
            if child := node.children.get(tokens):
                return child.blocks[0]
            node = node.children.setdefault(tokens, _Node(node))
        node.blocks.append(block)
        node.tokens += tokens
        self._nodes[block] = node
        return block

    def remove(self, block: CachedBlock) -> None:
        node = self._nodes.pop(block)
        node.blocks.pop()
        if node.blocks:
            del node.tokens[-self._width :]
        else:
            del node.parent.children[self._first(node)]

    def _split(self, node: _Node, count: int) -> _Node:
        """Moves the node's first `count` blocks into a new node above it, and returns that."""
        upper = node.parent.children[self._first(node)] = _Node(node.parent)
        upper.blocks, upper.tokens = node.blocks[:count], node.tokens[: count * self._width]
        del node.blocks[:count], node.tokens[: count * self._width]
        node.parent, upper.children[self._first(node)] = upper, node
        self._nodes.update(dict.fromkeys(upper.blocks, upper))
        return upper

    def _first(self, node: _Node) -> bytes:
        return bytes(node.tokens[: self._width])


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Radix]
