"""Phi-3: Llama with its projections stored merged, a sliding window, and longrope."""

from dataclasses import replace

from cupyengine.models.builder import Builder
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import LlamaLayer, window_of
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.models.rotations import RopeSettings, stated_settings
from cupyengine.ops.small.activation import ActivationSpec


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config.require("hidden_act", ("silu", "swish"))
    hidden, inner = config.size("hidden_size"), config.size("intermediate_size")
    builder = Builder(config, weights, factory, hidden, config.number("rms_norm_eps", 1e-5))
    spec = replace(builder.heads(), window=window_of(config))
    rotations = builder.rotations(spec.head_dim, _rope(config), partial=True)
    queries, keys = spec.num_heads * spec.head_dim, spec.num_kv_heads * spec.head_dim

    def layer(index: int) -> LlamaLayer:
        at = f"model.layers.{index}"
        qkv = builder.tensors({f"{at}.self_attn.qkv_proj": queries + 2 * keys}, hidden)
        gate_up = builder.tensors({f"{at}.mlp.gate_up_proj": 2 * inner}, hidden)
        return LlamaLayer(
            builder.linear(f"{at}.input_layernorm", qkv),
            *builder.attention(index, spec, rotations),
            builder.residual_linear(builder.tensors({f"{at}.self_attn.o_proj": hidden}, queries)),
            builder.linear(f"{at}.post_attention_layernorm", gate_up, ActivationSpec(factory.dtype, inner)),
            builder.residual_linear(builder.tensors({f"{at}.mlp.down_proj": hidden}, inner)),
        )

    layers = [layer(index) for index in range(config.size("num_hidden_layers"))]
    return builder.decoder(
        "model.embed_tokens", layers, "model.norm", config.flag("tie_word_embeddings", False)
    )


def _rope(config: ModelConfig) -> RopeSettings:
    stated = stated_settings(config)
    if stated.get("rope_type", stated.get("type")) in ("su", "yarn"):  # its earlier names in this family
        stated = stated | {"rope_type": "longrope"}
    return RopeSettings(config.with_defaults(original_max_position_embeddings=4096), stated)


PHI3 = Family(build, lambda config: _rope(config).longest(), stretches=False)
