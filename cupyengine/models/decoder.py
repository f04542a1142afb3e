"""A decoder-only model: embeddings, layers and a head, with the cache that its layers keep."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from cupyengine.device import Array
from cupyengine.models.layers import ForwardContext, Layer, Shapes, Workspace
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory, Projection
from cupyengine.ops.batch import Batch
from cupyengine.ops.small.block_copy import BlockCopy, BlockCopySpec
from cupyengine.ops.small.embedding import Embedding, EmbeddingSpec


class Decoder:
    def __init__(
        self,
        factory: OpFactory,
        embeddings: Array,
        layers: list[Layer],
        head: Projection,
        positions: Array | None = None,
    ) -> None:
        """`head` includes the final norm. `positions` are learned position embeddings."""
        self.vocab_size, self.hidden_size = embeddings.shape
        self.head = head
        self._factory = factory
        self._embeddings, self._positions, self._layers = embeddings, positions, layers
        self._gather: Embedding = factory.operation(
            "embedding", EmbeddingSpec(factory.dtype, self.hidden_size)
        )
        shapes: list[Shapes] = [{"hidden": (self.hidden_size,)}, *(layer.buffers for layer in layers)]
        self._workspace = Workspace(
            factory.device, factory.dtype, factory.limits.max_num_batched_tokens, shapes
        )
        self._last_rows = factory.device.empty((factory.limits.max_num_seqs, self.hidden_size), factory.dtype)

        # State of one size is one array, a plane per use, so that one launch copies a block in every layer.
        self._planes = Counter(math.prod(shape) for layer in layers for shape in layer.state)
        self._copiers: dict[int, BlockCopy] = {
            size: factory.operation("block_copy", BlockCopySpec(factory.dtype, size)) for size in self._planes
        }
        self.block_bytes = sum(size * count for size, count in self._planes.items()) * factory.dtype.itemsize
        self.cache: dict[int, Array] = {}
        self._states: list[list[Array]] = []

    def allocate_cache(self, num_blocks: int) -> None:
        device, dtype = self._factory.device, self._factory.dtype
        self.cache = {
            size: device.empty((count, num_blocks, size), dtype) for size, count in self._planes.items()
        }
        planes = {
            size: iter([array[index] for index in range(len(array))]) for size, array in self.cache.items()
        }
        self._states = [
            [next(planes[math.prod(shape)]).reshape(num_blocks, *shape) for shape in layer.state]
            for layer in self._layers
        ]

    def copy_blocks(self, pairs: Array) -> None:
        for size, blocks in self.cache.items():
            self._copiers[size].run(blocks, pairs)

    def plan(self, batch: Batch) -> None:
        for attention in self._factory.attentions.values():
            attention.serving(batch).plan(batch)

    def forward(self, batch: Batch, graphed: bool) -> Array:
        context, hidden = ForwardContext(batch, self._workspace, graphed), self.hidden(batch.num_tokens)
        self._gather.run(batch.token_ids, self._embeddings, hidden)
        if self._positions is not None:
            self._gather.run(batch.positions, self._positions, hidden, add=True)
        for layer, state in zip(self._layers, self._states, strict=True):
            layer.run(context, hidden, state)
        return hidden

    def hidden(self, tokens: int) -> Array:
        """The hidden states of the last pass's first tokens, before the final norm."""
        return self._workspace.view("hidden", tokens, self.hidden_size)

    def select(self, hidden: Array, rows: Array) -> Array:
        selected = self._last_rows[: len(rows)]
        self._gather.run(rows, hidden, selected)
        return selected


@dataclass(frozen=True)
class Family:
    build: Callable[[ModelConfig, Weights, OpFactory], Decoder]
    length_key: str = "max_position_embeddings"
    block_size: int = 16
    """What `block_size: auto` means."""
