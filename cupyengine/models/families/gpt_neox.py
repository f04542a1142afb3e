"""GPT-NeoX and Pythia: LayerNorm, GELU, a rotation of part of each head, and parallel residuals."""

from dataclasses import dataclass

from cupyengine.device import Array, HostArray
from cupyengine.models.builder import Builder
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import LlamaLayer
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.models.rotations import RopeSettings, stated_settings
from cupyengine.models.workspace import ForwardContext
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.small.activation import ActivationSpec


@dataclass(frozen=True)
class ParallelLayer(LlamaLayer):
    def forward(self, context: ForwardContext, hidden: Array) -> None:
        # hidden += attention(norm(hidden)) + feed_forward(norm(hidden)): both read it before either adds.
        qkv = self.norm_qkv_proj(context, hidden)  # [token, 3 * hidden_size]
        q = self.rope_and_cache(context, qkv)  # [token, heads, head_dim]
        mixed = self.attention(context, q)  # [token, hidden_size]
        activated = self.norm_up_proj(context, hidden)  # [token, intermediate_size]
        self.o_proj(context, mixed, add_to=hidden)
        self.down_proj(context, activated, add_to=hidden)


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config.require("hidden_act", ("gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"))
    hidden, inner = config.size("hidden_size"), config.size("intermediate_size")
    heads, biased = config.size("num_attention_heads"), config.flag("attention_bias", True)
    if hidden % heads:
        raise config.error(f"hidden_size {hidden} cannot be divided among {heads} heads")
    builder = Builder(
        config, weights, factory, hidden, config.number("layer_norm_eps", 1e-5), layer_norm=True
    )
    spec = AttentionSpec(factory.dtype, heads, heads, hidden // heads, factory.limits.block_size)
    older = {
        "rope_theta": config.number("rotary_emb_base", 1e4),
        "partial_rotary_factor": config.number("rotary_pct", 0.25),
    }
    rotations = builder.rotations(
        spec.head_dim, RopeSettings(config, older | stated_settings(config)), partial=True
    )
    gelu = ActivationSpec(
        factory.dtype, inner, "gelu" if config.get("hidden_act", "gelu") == "gelu" else "gelu_tanh"
    )
    arrange = ParallelLayer if config.flag("use_parallel_residual", True) else LlamaLayer

    def queries_first(rows: HostArray) -> HostArray:
        """They are stored head by head, each with its query, key and value."""
        return rows.reshape(heads, 3, -1).swapaxes(0, 1).reshape(rows.shape)

    def layer(index: int) -> LlamaLayer:
        at = f"gpt_neox.layers.{index}"
        qkv = builder.tensors({f"{at}.attention.query_key_value": 3 * hidden}, hidden, biased, queries_first)
        up = builder.tensors({f"{at}.mlp.dense_h_to_4h": inner}, hidden, biased=True)
        return arrange(
            builder.linear(f"{at}.input_layernorm", qkv),
            *builder.attention(index, spec, rotations),
            builder.residual_linear(builder.tensors({f"{at}.attention.dense": hidden}, hidden, biased)),
            builder.linear(f"{at}.post_attention_layernorm", up, gelu),
            builder.residual_linear(builder.tensors({f"{at}.mlp.dense_4h_to_h": hidden}, inner, biased=True)),
        )

    layers = [layer(index) for index in range(config.size("num_hidden_layers"))]
    tied = config.flag("tie_word_embeddings", False)
    return builder.decoder(
        "gpt_neox.embed_in", layers, "gpt_neox.final_layer_norm", tied, other_head="embed_out"
    )


GPT_NEOX = Family(build)
