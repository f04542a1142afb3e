"""The Llama family: RMSNorm, rotary embeddings, grouped queries and SwiGLU."""

from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.layers import FeedForward, Layer, SelfAttention
from cupyengine.models.model_config import ModelConfig
from cupyengine.models.parts import Parts, Projection
from cupyengine.models.rotations import rotation_table
from cupyengine.models.weights import Weights
from cupyengine.ops.activation import Activation, ActivationSpec
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.norm import NormLayer, NormSpec
from cupyengine.ops.rope import RopeSpec, RopeWeights


def build(config: ModelConfig, weights: Weights, parts: Parts) -> Decoder:
    config.require("hidden_act", ("silu", "swish"))
    hidden, inner, vocab = map(config.size, ("hidden_size", "intermediate_size", "vocab_size"))
    heads = config.size("num_attention_heads")
    kv_heads, dim = config.size("num_key_value_heads", heads), config.size("head_dim", hidden // heads)
    if heads % kv_heads:
        raise config.error(f"{heads} attention heads cannot be shared among {kv_heads} key-value heads")
    dtype, block_size = parts.dtype, parts.limits.block_size
    norm_spec = NormSpec(dtype, hidden, config.number("rms_norm_eps", 1e-6))
    attention = parts.attention(AttentionSpec(dtype, heads, kv_heads, dim, block_size))
    rope = parts.operation("rope", RopeSpec(dtype, heads, kv_heads, dim, block_size))
    rotations = RopeWeights(parts.device.to_device(rotation_table(config, dim, parts.limits.max_model_len)))
    swiglu = parts.operation("activation", ActivationSpec(dtype, inner))

    def norm(name: str) -> NormLayer:
        return parts.norm(norm_spec, weights.load(f"{name}.weight", hidden))

    def linear(
        rows: dict[str, int],
        k: int,
        biased: bool,
        norm: NormLayer | None = None,
        activation: Activation | None = None,
    ) -> Projection:
        weight = weights.stack({f"{name}.weight": n for name, n in rows.items()}, k)
        bias = weights.stack({f"{name}.bias": n for name, n in rows.items()}) if biased else None
        return parts.linear(weight, bias, norm, activation)

    layers: list[Layer] = []
    for at in (f"model.layers.{index}" for index in range(config.size("num_hidden_layers"))):
        biased = config.get("attention_bias", False)
        rows = {
            f"{at}.self_attn.{x}_proj": n * dim for x, n in (("q", heads), ("k", kv_heads), ("v", kv_heads))
        }
        qkv = linear(rows, hidden, biased, norm(f"{at}.input_layernorm"))
        output = linear({f"{at}.self_attn.o_proj": hidden}, heads * dim, biased)
        layers.append(SelfAttention(qkv, rope, rotations, attention, output))

        biased = config.get("mlp_bias", False)
        rows = {f"{at}.mlp.gate_proj": inner, f"{at}.mlp.up_proj": inner}
        up = linear(rows, hidden, biased, norm(f"{at}.post_attention_layernorm"), swiglu)
        layers.append(FeedForward(up, linear({f"{at}.mlp.down_proj": hidden}, inner, biased)))

    embeddings = weights.load("model.embed_tokens.weight", vocab, hidden)
    tied = config.get("tie_word_embeddings", False)
    head = embeddings if tied else weights.load("lm_head.weight", vocab, hidden)
    return Decoder(
        parts,
        embeddings,
        layers,
        parts.linear(head, None, norm("model.norm"), rows=parts.limits.max_num_seqs),
    )


LLAMA = Family(build)
