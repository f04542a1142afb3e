"""The Llama family: RMSNorm, rotary embeddings, grouped queries and SwiGLU."""

from cupyengine.models.builder import RotaryBuilder
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.layers import Layer
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    biased, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
    return build_llama_like(config, weights, factory, qkv_bias=biased, output_bias=biased, mlp_bias=mlp_bias)


def build_llama_like(
    config: ModelConfig,
    weights: Weights,
    factory: OpFactory,
    *,
    kv_heads: int | None = None,
    head_dim: int | None = None,
    qkv_bias: bool = False,
    output_bias: bool = False,
    mlp_bias: bool = False,
    head_norms: tuple[str, ...] = (),
    windows: list[int] | None = None,
) -> Decoder:
    """For every family with Llama's tensor names. `kv_heads` and `head_dim` are its defaults."""
    config.require("hidden_act", ("silu", "swish"))
    eps, inner = config.number("rms_norm_eps", 1e-6), config.size("intermediate_size")
    builder = RotaryBuilder(config, weights, factory, eps, kv_heads=kv_heads, head_dim=head_dim)

    layers: list[Layer] = []
    for index, window in enumerate(windows or [0] * config.size("num_hidden_layers")):
        at = f"model.layers.{index}"
        attention = builder.rotary_attention(
            f"{at}.input_layernorm",
            f"{at}.self_attn",
            qkv_bias=qkv_bias,
            output_bias=output_bias,
            head_norms=head_norms,
            window=window,
        )
        gate, up, down = (f"{at}.mlp.{name}_proj" for name in ("gate", "up", "down"))
        layers += [
            attention,
            builder.swiglu(f"{at}.post_attention_layernorm", gate, up, down, inner, mlp_bias),
        ]
    return builder.decoder(
        "model.embed_tokens", layers, "model.norm", config.flag("tie_word_embeddings", False)
    )


def sliding_windows(config: ModelConfig, first: int) -> list[int] | None:
    """Each layer's window, or 0. Unless `layer_types` says which layers slide, those from `first` on do."""
    if config.states("sliding_window") and config.get("sliding_window") is None:
        config.layer_types(("full_attention",))
        return None
    window = min(config.size("sliding_window", 4096), config.size("max_position_embeddings"))
    if types := config.layer_types(("full_attention", "sliding_attention")):
        return [window if kind == "sliding_attention" else 0 for kind in types]
    return [window if index >= first else 0 for index in range(config.size("num_hidden_layers"))]


LLAMA = Family(build)
