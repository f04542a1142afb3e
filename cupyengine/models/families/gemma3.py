"""Gemma 3, for text: a norm after each half of a layer too, and mostly sliding windows."""

from dataclasses import dataclass, replace

from cupyengine.device import Array, float16
from cupyengine.errors import InputError
from cupyengine.models.builder import Builder
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import window_of
from cupyengine.models.layers import FusedLinear, PagedAttention, ResidualNorm, RopeAndCache
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.models.rotations import RopeSettings
from cupyengine.models.workspace import ForwardContext
from cupyengine.ops.small.activation import ActivationSpec

_FULL, _SLIDING = "full_attention", "sliding_attention"


@dataclass(frozen=True)
class Gemma3Layer:
    """Llama's layer, but each half's result is normalised before it is added."""

    norm_qkv_proj: FusedLinear
    rope_and_cache: RopeAndCache
    attention: PagedAttention
    o_proj: FusedLinear
    post_attention_norm: ResidualNorm
    norm_up_proj: FusedLinear
    down_proj: FusedLinear
    post_feedforward_norm: ResidualNorm

    def forward(self, context: ForwardContext, hidden: Array) -> None:
        qkv = self.norm_qkv_proj(context, hidden)  # [token, (heads + 2 * kv_heads) * head_dim]
        q = self.rope_and_cache(context, qkv)  # [token, heads, head_dim]
        mixed = self.attention(context, q)  # [token, heads * head_dim]
        self.post_attention_norm(self.o_proj(context, mixed), add_to=hidden)

        activated = self.norm_up_proj(context, hidden)  # gelu(gate) * up: [token, intermediate_size]
        self.post_feedforward_norm(self.down_proj(context, activated), add_to=hidden)


def build(whole: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    if factory.dtype == float16:
        raise InputError("dtype: Gemma 3's activations overflow float16; use bfloat16 or float32")
    config = _text_config(whole)
    config.require("hidden_activation", ("gelu_pytorch_tanh", "gelu_new", "gelu_fast"))  # one formula
    config.require("use_bidirectional_attention", (False,))
    config.require("attn_logit_softcapping", (None,))
    config.require("final_logit_softcapping", (None,))
    hidden, inner = config.size("hidden_size"), config.size("intermediate_size")
    builder = Builder(config, weights, factory, hidden, config.number("rms_norm_eps", 1e-6), norm_offset=1)
    spec = replace(builder.heads(), softmax_scale=config.number("query_pre_attn_scalar", 256) ** -0.5)
    dim, biased = spec.head_dim, config.flag("attention_bias", False)
    rotations = {kind: builder.rotations(dim, rope) for kind, rope in _ropes(config).items()}
    windows = {_FULL: 0, _SLIDING: window_of(config)}
    geglu = ActivationSpec(factory.dtype, inner, "geglu_tanh")
    roots = ("language_model.model", "model.language_model")  # in a checkpoint that also has a vision tower
    root = next((name for name in roots if weights.has(f"{name}.norm.weight")), "model")

    def layer(index: int, kind: str) -> Gemma3Layer:
        if kind == _SLIDING and not windows[kind]:
            raise config.error(f"sliding_window is null, but layer {index} is of type {_SLIDING}")
        at = f"{root}.layers.{index}"
        attn, mlp = f"{at}.self_attn", f"{at}.mlp"
        head_norms = builder.head_norms(f"{attn}.q_norm", f"{attn}.k_norm", dim)
        o_proj = builder.tensors({f"{attn}.o_proj": hidden}, spec.num_heads * dim, biased)
        gate_up = builder.tensors({f"{mlp}.gate_proj": inner, f"{mlp}.up_proj": inner}, hidden)
        return Gemma3Layer(
            builder.linear(f"{at}.input_layernorm", builder.qkv(attn, spec, biased)),
            *builder.attention(index, replace(spec, window=windows[kind]), rotations[kind], head_norms),
            builder.linear(None, o_proj, buffer="branch"),
            builder.residual_norm(f"{at}.post_attention_layernorm"),
            builder.linear(f"{at}.pre_feedforward_layernorm", gate_up, geglu),
            builder.linear(None, builder.tensors({f"{mlp}.down_proj": hidden}, inner), buffer="branch"),
            builder.residual_norm(f"{at}.post_feedforward_layernorm"),
        )

    return builder.decoder(
        f"{root}.embed_tokens",
        [layer(*each) for each in enumerate(_layer_types(config))],
        f"{root}.norm",
        whole.flag("tie_word_embeddings", True),
        other_head="language_model.lm_head",
        embedding_scale=hidden**0.5,
    )


def _text_config(config: ModelConfig) -> ModelConfig:
    """Checkpoints with a vision tower leave out every setting that is at its default."""
    return (config.section("text_config") if config.states("text_config") else config).with_defaults(
        vocab_size=262208,
        hidden_size=2304,
        intermediate_size=9216,
        num_hidden_layers=26,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=131072,
        sliding_window=4096,
        rope_theta=1e6,
    )


def _layer_types(config: ModelConfig) -> list[str]:
    every, count = config.size("sliding_window_pattern", 6), config.size("num_hidden_layers")
    patterned = [_SLIDING if number % every else _FULL for number in range(1, count + 1)]
    return config.layer_types((_FULL, _SLIDING)) or patterned


def _ropes(config: ModelConfig) -> dict[str, RopeSettings]:
    """Each type of layer has its own. The older keys `rope_theta` and `rope_scaling` are the full layers'."""
    if others := config.mapping("rope_parameters").keys() - {_FULL, _SLIDING}:
        raise config.error(f"rope_parameters has {min(others)!r}; it takes {_FULL} and {_SLIDING}")
    by_type = config.section("rope_parameters")
    local = {"rope_theta": config.number("rope_local_base_freq", 1e4)}
    return {
        _FULL: RopeSettings(config, by_type.mapping(_FULL) | config.mapping("rope_scaling")),
        _SLIDING: RopeSettings(config, local | by_type.mapping(_SLIDING)),
    }


GEMMA3 = Family(
    build,
    lambda config: min(rope.longest() for rope in _ropes(_text_config(config)).values()),
    stretches=False,
)
