"""The Llama family: RMSNorm, rotary embeddings, grouped queries and SwiGLU."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from cupyengine.device import Array
from cupyengine.models.builder import Builder
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.layers import FusedLinear, PagedAttention, ResidualLinear, RopeAndCache
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.models.workspace import ForwardContext


@dataclass(frozen=True)
class LlamaLayer:
    """
    A pre-norm transformer layer. `Decoder.forward` embeds the tokens and runs these in turn.

    The tokens of all the step's sequences are packed along one axis, and only attention tells them apart.
    Each norm is fused into the product after it, and each residual addition into the product before it,
    so in a decode step a line of `forward` is one kernel launch. RoPE's line then shares attention's.
    """

    norm_qkv_proj: FusedLinear
    rope_and_cache: RopeAndCache
    attention: PagedAttention
    o_proj: ResidualLinear
    norm_up_proj: FusedLinear
    down_proj: ResidualLinear

    def forward(self, context: ForwardContext, hidden: Array) -> None:
        # Attention. With q, k, v = qkv_proj(rms_norm(hidden)):
        #     hidden += o_proj(softmax(rope(q) @ rope(k).T / sqrt(head_dim)) @ v)
        qkv = self.norm_qkv_proj(context, hidden)  # [token, (heads + 2 * kv_heads) * head_dim]
        q = self.rope_and_cache(context, qkv)  # [token, heads, head_dim]; k and v go to the cache
        mixed = self.attention(context, q)  # [token, heads * head_dim]
        self.o_proj(context, mixed, add_to=hidden)  # [token, hidden_size]

        # Feed-forward. With x = rms_norm(hidden):
        #     hidden += down_proj(silu(gate_proj(x)) * up_proj(x))
        activated = self.norm_up_proj(context, hidden)  # [token, intermediate_size]
        self.down_proj(context, activated, add_to=hidden)  # [token, hidden_size]


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    biased, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
    return build_llama_like(config, weights, factory, qkv_bias=biased, output_bias=biased, mlp_bias=mlp_bias)


def build_llama_like(
    config: ModelConfig,
    weights: Weights,
    factory: OpFactory,
    *,
    qkv_bias: bool = False,
    output_bias: bool = False,
    mlp_bias: bool = False,
    head_norms: bool = False,
    windows: list[int] | None = None,
    unrotated: Container[int] = (),
) -> Decoder:
    """For every family with Llama's tensor names. `unrotated` are the layers with no RoPE."""
    config.require("hidden_act", ("silu", "swish"))
    hidden, inner = config.size("hidden_size"), config.size("intermediate_size")
    builder = Builder(config, weights, factory, hidden, config.number("rms_norm_eps", 1e-6))
    spec = builder.heads()
    dim, rotations = spec.head_dim, builder.rotations(spec.head_dim)

    def layer(index: int, window: int) -> LlamaLayer:
        at, attn = f"model.layers.{index}", f"model.layers.{index}.self_attn"
        norms = builder.head_norms(f"{attn}.q_norm", f"{attn}.k_norm", dim) if head_norms else None
        gate, up, down = (f"{at}.mlp.{name}_proj" for name in ("gate", "up", "down"))
        return LlamaLayer(
            builder.linear(f"{at}.input_layernorm", builder.qkv(attn, spec, qkv_bias)),
            *builder.attention(
                index, replace(spec, window=window), None if index in unrotated else rotations, norms
            ),
            builder.residual_linear(
                builder.tensors({f"{attn}.o_proj": hidden}, spec.num_heads * dim, output_bias)
            ),
            *builder.swiglu(f"{at}.post_attention_layernorm", gate, up, down, inner, mlp_bias),
        )

    layers = [layer(*each) for each in enumerate(windows or [0] * config.size("num_hidden_layers"))]
    return builder.decoder(
        "model.embed_tokens", layers, "model.norm", config.flag("tie_word_embeddings", False)
    )


def window_of(config: ModelConfig) -> int:
    """0 for none."""
    if config.get("sliding_window") is None:
        return 0
    return min(config.size("sliding_window"), 2**24)  # no sequence is longer, and kernels take an int


def sliding_windows(config: ModelConfig, window: int, slides: Callable[[int], bool]) -> list[int]:
    """Each layer's window, or 0. `slides` says which layers have it, unless `layer_types` does."""
    if types := config.layer_types(
        ("full_attention", "sliding_attention") if window else ("full_attention",)
    ):
        return [window if kind == "sliding_attention" else 0 for kind in types]
    return [window if window and slides(index) else 0 for index in range(config.size("num_hidden_layers"))]


LLAMA = Family(build)
