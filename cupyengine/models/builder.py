"""Makes the pieces of a layer from a checkpoint's tensors, so that a family need only name them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cupyengine.device import Array, float32
from cupyengine.models.decoder import Decoder, Layer
from cupyengine.models.kv_cache import KvCache
from cupyengine.models.layers import FusedLinear, PagedAttention, ResidualLinear, ResidualNorm, RopeAndCache
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Change, Weight, Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.models.rotations import RopeSettings
from cupyengine.models.workspace import Workspace
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.small.activation import ActivationSpec
from cupyengine.ops.small.norm import NormLayer, NormSpec
from cupyengine.ops.small.rope import RopeSpec, RopeWeights

WeightAndBias = tuple[Weight, Array | None]


class Builder:
    """
    Owns the workspace and the cache until `decoder` hands them over.
    A name is a module's, such as `model.norm`; its tensors add `.weight` and `.bias`.
    """

    def __init__(
        self,
        config: ModelConfig,
        weights: Weights,
        factory: OpFactory,
        hidden: int,
        eps: float,
        *,
        layer_norm: bool = False,
        norm_offset: float = 0,
    ) -> None:
        """A norm is an RMSNorm unless `layer_norm`, and weighs by `norm_offset + weight`."""
        self.config, self.weights, self.factory, self.hidden = config, weights, factory, hidden
        self.workspace, self.cache = Workspace(), KvCache(factory)
        self._norm = NormSpec(factory.dtype, hidden, eps, centered=layer_norm)
        self._offset: Change | None = (
            (lambda weight: weight.astype(float32) + norm_offset) if norm_offset else None
        )

    def norm(self, name: str, *, accumulate: bool = False) -> NormLayer:
        weight = self.weights.load(f"{name}.weight", self.hidden, change=self._offset)
        bias = self.weights.load(f"{name}.bias", self.hidden) if self._norm.centered else None
        return self.factory.norm(replace(self._norm, accumulate=accumulate), weight, bias)

    def residual_norm(self, name: str) -> ResidualNorm:
        return ResidualNorm(self.norm(name, accumulate=True))

    def tensors(
        self, rows: dict[str, int], k: int, biased: bool = False, change: Change | None = None
    ) -> WeightAndBias:
        """Those of one product for all of these modules, which are given with their numbers of rows."""
        weight = self.weights.projection(rows, k, change)
        biases = {f"{name}.bias": n for name, n in rows.items()}
        return weight, self.weights.stack(biases, change=change) if biased else None

    def linear(
        self,
        norm: str | None,
        tensors: WeightAndBias,
        activation: ActivationSpec | None = None,
        buffer: str = "projected",
    ) -> FusedLinear:
        activate = self.factory.operation("activation", activation) if activation else None
        size = activation.size if activation else tensors[0].shape[0]
        self.workspace.reserve(buffer, size)
        return FusedLinear(
            self.factory.linear(*tensors, self.norm(norm) if norm else None, activate), size, buffer
        )

    def residual_linear(self, tensors: WeightAndBias) -> ResidualLinear:
        return ResidualLinear(self.factory.linear(*tensors))

    def swiglu(
        self, norm: str, gate: str, up: str, down: str, inner: int, biased: bool = False
    ) -> tuple[FusedLinear, ResidualLinear]:
        """The two products of a feed-forward layer."""
        gate_up = self.tensors({gate: inner, up: inner}, self.hidden, biased)
        return (
            self.linear(norm, gate_up, ActivationSpec(self.factory.dtype, inner)),
            self.residual_linear(self.tensors({down: self.hidden}, inner, biased)),
        )

    def heads(self) -> AttentionSpec:
        """Attention's shape, under Llama's config keys."""
        config, heads = self.config, self.config.size("num_attention_heads")
        kv_heads = config.size("num_key_value_heads", heads)
        if heads % kv_heads:
            raise config.error(f"{heads} attention heads cannot be shared among {kv_heads} key-value heads")
        head_dim = config.size("head_dim", self.hidden // heads)
        return AttentionSpec(self.factory.dtype, heads, kv_heads, head_dim, self.factory.limits.block_size)

    def qkv(self, at: str, spec: AttentionSpec, biased: bool = False) -> WeightAndBias:
        """The three projections of the module `at`, merged."""
        heads = {"q": spec.num_heads, "k": spec.num_kv_heads, "v": spec.num_kv_heads}
        rows = {f"{at}.{name}_proj": count * spec.head_dim for name, count in heads.items()}
        return self.tensors(rows, self.hidden, biased)

    def head_norms(self, queries: str, keys: str, head_dim: int) -> Array:
        names = (f"{queries}.weight", f"{keys}.weight")
        return self.weights.stack(dict.fromkeys(names, head_dim), change=self._offset).reshape(2, head_dim)

    def rotations(self, head_dim: int, rope: RopeSettings | None = None, *, partial: bool = False) -> Array:
        """RoPE's table, for layers to share. The settings are the config's unless `rope` gives others."""
        rope = rope or RopeSettings(self.config)
        return self.factory.device.to_device(
            rope.table(head_dim, self.factory.limits.max_model_len, partial=partial)
        )

    def attention(
        self, index: int, spec: AttentionSpec, rotations: Array | None, head_norms: Array | None = None
    ) -> tuple[RopeAndCache, PagedAttention]:
        """What writes layer `index`'s part of the cache, and what reads it."""
        spec = replace(spec, kv_format=self.factory.kv_format)
        heads = (spec.num_heads, spec.num_kv_heads, spec.head_dim)
        unrotated = 0 if rotations is None else spec.head_dim - rotations.shape[1]
        rope = self.factory.rope(
            RopeSpec(spec.dtype, *heads, spec.block_size, self._norm.eps, spec.kv_format, unrotated)
        )
        attention = self.factory.attention(spec)
        cache = self.cache.add(index, attention.planes())
        for name in ("queries", "mixed"):
            self.workspace.reserve(name, spec.num_heads * spec.head_dim)
        weights, fused_into = RopeWeights(rotations, head_norms), self.factory.fuse(rope, attention)
        return RopeAndCache(rope, weights, cache, fused_into), PagedAttention(attention, cache)

    def decoder(
        self,
        embeddings: str,
        layers: Sequence[Layer],
        norm: str,
        tied: bool,
        *,
        other_head: str = "lm_head",
        positions: Array | None = None,
        embedding_scale: float = 1,
    ) -> Decoder:
        """`other_head` is another name that the family's checkpoints have for `lm_head`."""
        weights, shape = self.weights, (self.config.size("vocab_size"), self.hidden)
        embeddings = f"{embeddings}.weight"
        head = "lm_head.weight" if weights.has("lm_head.weight") else f"{other_head}.weight"
        packed = next(filter(weights.is_packed, ("lm_head", other_head)), None)
        if packed:
            tied = False
        elif tied and weights.has(head) and not weights.has(embeddings):
            embeddings = head  # of two tied tensors, safetensors may keep either
        elif tied and weights.differ(embeddings, head, *shape):
            notice = "tie_word_embeddings is set, but %s differs from %s; it is used, as in transformers."
            logging.getLogger("cupyengine").warning(notice, head, embeddings)
            tied = False
        table = weights.load(embeddings, *shape)
        matrix: Weight = table
        if not tied:  # quantising at load spares the head, whose errors would reach the logits undiluted
            matrix = (
                weights.projection({packed: shape[0]}, self.hidden) if packed else weights.load(head, *shape)
            )
        logits = self.factory.linear(matrix, None, self.norm(norm), rows=self.factory.max_sampled_rows)
        return Decoder(
            self.factory, self.workspace, self.cache, table, layers, logits, positions, embedding_scale
        )
