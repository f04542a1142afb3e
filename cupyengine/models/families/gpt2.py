"""GPT-2: LayerNorm, learned positions, GELU, and weights that are stored as [in, out]."""

from cupyengine.models.builder import Builder
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.layers import FeedForward, Layer
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory, Projection
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.small.activation import Activation, ActivationSpec
from cupyengine.ops.small.norm import NormSpec
from cupyengine.ops.small.rope import RopeWeights


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config.require("activation_function", ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"))  # one formula
    config.require("scale_attn_weights", (True,))
    config.require("scale_attn_by_inverse_layer_idx", (False,))
    config.require("add_cross_attention", (False,))
    dtype, hidden, heads = factory.dtype, config.size("n_embd"), config.size("n_head")
    if hidden % heads:
        raise config.error(f"n_embd {hidden} cannot be divided among {heads} heads")
    inner, eps = config.size("n_inner", 4 * hidden), config.number("layer_norm_epsilon", 1e-5)
    builder = Builder(config, weights, factory, NormSpec(dtype, hidden, eps, centered=True))
    spec = AttentionSpec(dtype, heads, heads, hidden // heads, factory.limits.block_size)
    gelu = factory.operation("activation", ActivationSpec(dtype, inner, "gelu_tanh"))
    root = "transformer." if weights.has("transformer.wpe.weight") else ""

    def linear(name: str, k: int, n: int, norm: str = "", activation: Activation | None = None) -> Projection:
        weight, bias = weights.load_transposed(f"{name}.weight", k, n), weights.load(f"{name}.bias", n)
        return factory.linear(weight, bias, builder.norm(norm) if norm else None, activation)

    layers: list[Layer] = []
    for at in (f"{root}h.{index}" for index in range(config.size("n_layer"))):
        qkv = linear(f"{at}.attn.c_attn", hidden, 3 * hidden, f"{at}.ln_1")
        layers.append(
            builder.attention(qkv, spec, RopeWeights(None), linear(f"{at}.attn.c_proj", hidden, hidden))
        )
        up = linear(f"{at}.mlp.c_fc", hidden, inner, f"{at}.ln_2", gelu)
        layers.append(FeedForward(up, linear(f"{at}.mlp.c_proj", inner, hidden)))

    positions = weights.load(f"{root}wpe.weight", config.size("n_positions"), hidden)
    return builder.decoder(
        f"{root}wte", layers, f"{root}ln_f", config.flag("tie_word_embeddings", True), positions
    )


GPT2 = Family(build, length_key="n_positions")
