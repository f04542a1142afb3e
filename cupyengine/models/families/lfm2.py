"""LFM2: a hybrid in which most layers have a short gated convolution in place of attention."""

from dataclasses import dataclass

from cupyengine.device import Array
from cupyengine.models.builder import Builder
from cupyengine.models.decoder import Decoder, Family, Layer
from cupyengine.models.families.llama import LlamaLayer
from cupyengine.models.layers import FusedLinear, GatedConv, ResidualLinear
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.models.workspace import ForwardContext
from cupyengine.ops.conv import ConvSpec
from cupyengine.ops.planes import Plane
from cupyengine.variant import ceil_div


@dataclass(frozen=True)
class ConvLayer:
    """The layers that attend are Llama's."""

    norm_in_proj: FusedLinear
    conv: GatedConv
    out_proj: ResidualLinear
    norm_up_proj: FusedLinear
    down_proj: ResidualLinear

    def forward(self, context: ForwardContext, hidden: Array) -> None:
        # Convolution. With b, c, x = in_proj(rms_norm(hidden)):
        #     hidden += out_proj(c * conv(b * x))
        bcx = self.norm_in_proj(context, hidden)  # [token, 3 * hidden_size]
        mixed = self.conv(context, bcx)  # [token, hidden_size]
        self.out_proj(context, mixed, add_to=hidden)

        activated = self.norm_up_proj(context, hidden)  # [token, intermediate_size]
        self.down_proj(context, activated, add_to=hidden)


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config.require("block_use_swiglu", (True,))
    config.require("use_pos_enc", (True,))
    config = config.with_defaults(num_key_value_heads=8, rope_theta=config.number("theta", 1e6))
    hidden, inner = config.size("hidden_size"), _inner_size(config)
    builder = Builder(config, weights, factory, hidden, config.number("norm_eps", 1e-5))
    spec = builder.heads()
    dim, rotations = spec.head_dim, builder.rotations(spec.head_dim)

    def layer(index: int, attends: bool) -> Layer:
        at = f"model.layers.{index}"
        norm, attn = f"{at}.operator_norm", f"{at}.self_attn"
        gate, down, up = (f"{at}.feed_forward.w{number}" for number in (1, 2, 3))
        feed_forward = builder.swiglu(f"{at}.ffn_norm", gate, up, down, inner)
        if not attends:
            return ConvLayer(*_gated_conv(builder, index, norm, f"{at}.conv"), *feed_forward)
        head_norms = builder.head_norms(f"{attn}.q_layernorm", f"{attn}.k_layernorm", dim)
        return LlamaLayer(
            builder.linear(norm, builder.qkv(attn, spec)),
            *builder.attention(index, spec, rotations, head_norms),
            builder.residual_linear(builder.tensors({f"{attn}.out_proj": hidden}, spec.num_heads * dim)),
            *feed_forward,
        )

    layers = [layer(*each) for each in enumerate(_attends(config))]
    tied = config.flag("tie_embedding", config.flag("tie_word_embeddings", True))
    return builder.decoder("model.embed_tokens", layers, "model.embedding_norm", tied)


def _gated_conv(
    builder: Builder, index: int, norm: str, at: str
) -> tuple[FusedLinear, GatedConv, ResidualLinear]:
    config, factory, hidden = builder.config, builder.factory, builder.hidden
    width, biased = config.size("conv_L_cache", 3, least=2), config.flag("conv_bias", False)
    builder.workspace.reserve("mixed", hidden)
    conv = GatedConv(
        factory.operation(
            "conv", ConvSpec(factory.dtype, hidden, width, factory.limits.block_size, gated=True)
        ),
        builder.weights.load_transposed(f"{at}.conv.weight", hidden, 1, width),
        builder.weights.load(f"{at}.conv.bias", hidden) if biased else None,
        builder.cache.add(index, {"rings": Plane(factory.dtype, (width - 1, hidden))}),
    )
    return (
        builder.linear(norm, builder.tensors({f"{at}.in_proj": 3 * hidden}, hidden, biased)),
        conv,
        builder.residual_linear(builder.tensors({f"{at}.out_proj": hidden}, hidden, biased)),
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
