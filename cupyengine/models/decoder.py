"""A decoder-only model: embeddings, layers and a head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from cupyengine.device import Array
from cupyengine.models.kv_cache import KvCache
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.models.projection import Projection
from cupyengine.models.rotations import RopeSettings
from cupyengine.models.workspace import ForwardContext, Workspace
from cupyengine.ops.batch import Batch
from cupyengine.ops.small.embedding import Embedding, EmbeddingSpec


class Layer(Protocol):
    def forward(self, context: ForwardContext, hidden: Array) -> None:
        """Adds the layer's result to the residual stream `hidden`, [token, hidden_size], in place."""


class Decoder:
    """Owns a model's weights, its workspace and its cache."""

    def __init__(
        self,
        factory: OpFactory,
        workspace: Workspace,
        cache: KvCache,
        embeddings: Array,
        layers: Sequence[Layer],
        head: Projection,
        positions: Array | None = None,
        embedding_scale: float = 1,
    ) -> None:
        """`head` includes the final norm. `positions` are learned position embeddings."""
        self.vocab_size, self.hidden_size = embeddings.shape
        self.layers, self.head, self.cache = layers, head, cache
        self._factory, self._workspace = factory, workspace
        self._embeddings, self._positions = embeddings, positions
        device, dtype, limits = factory.device, factory.dtype, factory.limits
        self._gather: Embedding = factory.operation("embedding", EmbeddingSpec(dtype, self.hidden_size))
        self._embed: Embedding = factory.operation(
            "embedding", EmbeddingSpec(dtype, self.hidden_size, embedding_scale)
        )
        workspace.reserve("hidden", self.hidden_size)
        workspace.allocate(device, dtype, limits.max_num_batched_tokens)
        self._last_rows = device.empty((factory.max_sampled_rows, self.hidden_size), dtype)

    def plan(self, batch: Batch) -> None:
        for attention in self._factory.attentions.values():
            attention.plan(batch)

    def forward(self, batch: Batch, graphed: bool) -> Array:
        """The step's hidden states. The runner gives `head` only the rows that need logits."""
        context, hidden = ForwardContext(batch, self._workspace, graphed), self.hidden(batch.num_tokens)
        self._embed.run(batch.token_ids, self._embeddings, hidden)  # [token, hidden_size]
        if self._positions is not None:
            self._gather.run(batch.positions, self._positions, hidden, add=True)
        for layer in self.layers:
            layer.forward(context, hidden)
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
    longest: Callable[[ModelConfig], tuple[int, str]] = lambda config: RopeSettings(config).longest()
    """The most positions that a model serves, and the name of that limit."""
    block_size: int = 16
    """What `block_size: auto` means."""
    stretches: bool = True
    """Whether linear RoPE multiplies that limit, as vLLM takes it, or is counted in it already."""

    def allowed(self, config: ModelConfig, asked: int | None) -> tuple[int, str]:
        """As `longest`, but a `max_model_len` that is `asked` for may go as far as linear RoPE does."""
        longest, limit = self.longest(config)
        if self.stretches and (asked or 0) > longest and (rope := RopeSettings(config)).kind == "linear":
            return max(int(longest * rope.number("factor")), longest), f"{limit} times linear RoPE's factor"
        return longest, limit
