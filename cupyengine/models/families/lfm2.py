"""LFM2: a hybrid in which most layers have a short gated convolution in place of attention."""

from cupyengine.models.builder import Builder, RotaryBuilder
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.layers import GatedConv, Layer
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.ops.conv import ConvSpec
from cupyengine.variant import ceil_div


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config.require("block_use_swiglu", (True,))
    config.require("use_pos_enc", (True,))
    eps, theta = config.number("norm_eps", 1e-5), config.number("theta", 1e6)
    builder, inner = (
        RotaryBuilder(config, weights, factory, eps, theta=theta, kv_heads=8),
        _inner_size(config),
    )

    layers: list[Layer] = []
    for index, attends in enumerate(_attends(config)):
        at, norm = f"model.layers.{index}", f"model.layers.{index}.operator_norm"
        if attends:
            head_norms = ("q_layernorm", "k_layernorm")
            layers.append(
                builder.rotary_attention(norm, f"{at}.self_attn", output="out_proj", head_norms=head_norms)
            )
        else:
            layers.append(_gated_conv(builder, norm, f"{at}.conv"))
        gate, down, up = (f"{at}.feed_forward.w{number}" for number in (1, 2, 3))
        layers.append(builder.swiglu(f"{at}.ffn_norm", gate, up, down, inner))

    tied = config.flag("tie_embedding", config.flag("tie_word_embeddings", True))
    return builder.decoder("model.embed_tokens", layers, "model.embedding_norm", tied)


def _gated_conv(builder: Builder, norm: str, at: str) -> Layer:
    config, factory, hidden = builder.config, builder.factory, builder.hidden
    width, biased = config.size("conv_L_cache", 3, least=2), config.flag("conv_bias", False)
    return GatedConv(
        builder.linear({f"{at}.in_proj": 3 * hidden}, hidden, biased, builder.norm(norm)),
        factory.operation(
            "conv", ConvSpec(factory.dtype, hidden, width, factory.limits.block_size, gated=True)
        ),
        builder.weights.load_transposed(f"{at}.conv.weight", hidden, 1, width),
        builder.weights.load(f"{at}.conv.bias", hidden) if biased else None,
        builder.linear({f"{at}.out_proj": hidden}, hidden, biased),
    )


def _attends(config: ModelConfig) -> list[bool]:
    if types := config.layer_types(("conv", "full_attention")):
        return [kind != "conv" for kind in types]
    every = list(range(config.size("num_hidden_layers")))
    chosen = config.get("full_attn_idxs", every)
    if not isinstance(chosen, list) or any(index not in every for index in chosen):
        raise config.error(f"full_attn_idxs must list layers below {len(every)}, not {chosen!r}")
    return [index in chosen for index in every]


def _inner_size(config: ModelConfig) -> int:
    """The stated width is usually that of an ungated layer, and is adjusted to keep its parameter count."""
    size = config.size("block_ff_dim" if config.get("block_ff_dim") is not None else "intermediate_size")
    if not config.flag("block_auto_adjust_ff_dim", True):
        return size
    size, key = 2 * size // 3, "block_ffn_dim_multiplier"
    if config.states(key) and config.get(key) is None:  # null turns the rounding off too
        return size
    multiple = config.size("block_multiple_of", 256)
    return multiple * ceil_div(int(config.number(key, 1.0) * size), multiple)


# Every block carries a ring per convolution layer, so larger blocks waste less on them.
LFM2 = Family(build, block_size=64)
