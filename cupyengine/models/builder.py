"""Makes layers from a checkpoint's tensors, so that a family need only say which and in what order."""

from functools import cached_property

from cupyengine.device import Array
from cupyengine.models.decoder import Decoder
from cupyengine.models.layers import FeedForward, Layer, SelfAttention
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory, Projection
from cupyengine.models.rotations import rotation_table
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.small.activation import Activation, ActivationSpec
from cupyengine.ops.small.norm import NormLayer, NormSpec
from cupyengine.ops.small.rope import RopeSpec, RopeWeights


class Builder:
    """A name is a module's, such as `model.norm`; its tensors add `.weight` and `.bias`."""

    def __init__(self, config: ModelConfig, weights: Weights, factory: OpFactory, norm: NormSpec) -> None:
        self.config, self.weights, self.factory = config, weights, factory
        self.hidden = norm.size
        self._norm = norm

    def norm(self, name: str) -> NormLayer:
        bias = self.weights.load(f"{name}.bias", self.hidden) if self._norm.centered else None
        return self.factory.norm(self._norm, self.weights.load(f"{name}.weight", self.hidden), bias)

    def linear(
        self,
        rows: dict[str, int],
        k: int,
        biased: bool,
        norm: NormLayer | None = None,
        activation: Activation | None = None,
    ) -> Projection:
        """One product for all of these modules, given with their numbers of rows."""
        weight = self.weights.stack({f"{name}.weight": n for name, n in rows.items()}, k)
        bias = self.weights.stack({f"{name}.bias": n for name, n in rows.items()}) if biased else None
        return self.factory.linear(weight, bias, norm, activation)

    def swiglu(self, norm: str, gate: str, up: str, down: str, inner: int, biased: bool = False) -> Layer:
        activation = self.factory.operation("activation", ActivationSpec(self.factory.dtype, inner))
        first = self.linear({gate: inner, up: inner}, self.hidden, biased, self.norm(norm), activation)
        return FeedForward(first, self.linear({down: self.hidden}, inner, biased))

    def attention(self, qkv: Projection, spec: AttentionSpec, rope: RopeWeights, output: Projection) -> Layer:
        heads = (spec.num_heads, spec.num_kv_heads, spec.head_dim)
        rotate = self.factory.operation("rope", RopeSpec(spec.dtype, *heads, spec.block_size, self._norm.eps))
        return SelfAttention(qkv, rotate, rope, self.factory.attention(spec), output)

    def decoder(
        self, embeddings: str, layers: list[Layer], norm: str, tied: bool, positions: Array | None = None
    ) -> Decoder:
        weights, shape = self.weights, (self.config.size("vocab_size"), self.hidden)
        embeddings, head = f"{embeddings}.weight", "lm_head.weight"
        if tied and weights.has(head) and not weights.has(embeddings):
            embeddings = head  # of two tied tensors, safetensors may keep either
        table = weights.load(embeddings, *shape)
        logits = self.factory.linear(
            table if tied else weights.load(head, *shape),
            None,
            self.norm(norm),
            rows=self.factory.limits.max_num_seqs,
        )
        return Decoder(self.factory, table, layers, logits, positions)


class RotaryBuilder(Builder):
    """For families with RMSNorm, rotary embeddings and grouped queries, under Llama's config keys."""

    def __init__(
        self,
        config: ModelConfig,
        weights: Weights,
        factory: OpFactory,
        eps: float,
        *,
        theta: float = 10000.0,
        kv_heads: int | None = None,
        head_dim: int | None = None,
    ) -> None:
        """The keywords are the family's defaults, for a config that leaves those settings out."""
        super().__init__(config, weights, factory, NormSpec(factory.dtype, config.size("hidden_size"), eps))
        self._theta = theta
        self._heads = heads = config.size("num_attention_heads")
        stated = config.states("num_key_value_heads")  # null means as many as there are heads
        self._kv_heads = config.size("num_key_value_heads", heads if stated else kv_heads or heads)
        self._dim = config.size("head_dim", head_dim or self.hidden // heads)
        if heads % self._kv_heads:
            raise config.error(
                f"{heads} attention heads cannot be shared among {self._kv_heads} key-value heads"
            )
        if self._dim % 2:
            raise config.error(f"rotary embeddings need an even head_dim, not {self._dim}")

    def rotary_attention(
        self,
        norm: str,
        at: str,
        *,
        output: str = "o_proj",
        qkv_bias: bool = False,
        output_bias: bool = False,
        head_norms: tuple[str, ...] = (),
        window: int = 0,
    ) -> Layer:
        """`output` and `head_norms` (the queries', then the keys') are names inside the module `at`."""
        factory, heads, kv_heads, dim = self.factory, self._heads, self._kv_heads, self._dim
        rows = {f"{at}.q_proj": heads * dim, f"{at}.k_proj": kv_heads * dim, f"{at}.v_proj": kv_heads * dim}
        scales = {f"{at}.{name}.weight": dim for name in head_norms}
        return self.attention(
            self.linear(rows, self.hidden, qkv_bias, self.norm(norm)),
            AttentionSpec(factory.dtype, heads, kv_heads, dim, factory.limits.block_size, window),
            RopeWeights(self._rotations, self.weights.stack(scales).reshape(2, dim) if scales else None),
            self.linear({f"{at}.{output}": self.hidden}, heads * dim, output_bias),
        )

    @cached_property
    def _rotations(self) -> Array:
        table = rotation_table(self.config, self._dim, self.factory.limits.max_model_len, self._theta)
        return self.factory.device.to_device(table)
