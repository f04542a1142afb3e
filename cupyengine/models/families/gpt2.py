"""GPT-2: Llama's layer with LayerNorm and GELU, learned positions, and weights stored as [in, out]."""

from cupyengine.models.builder import Builder, WeightAndBias
from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import LlamaLayer
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.small.activation import ActivationSpec


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config.require("activation_function", ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"))  # one formula
    config.require("scale_attn_weights", (True,))
    config.require("scale_attn_by_inverse_layer_idx", (False,))
    config.require("add_cross_attention", (False,))
    dtype, hidden, heads = factory.dtype, config.size("n_embd"), config.size("n_head")
    if hidden % heads:
        raise config.error(f"n_embd {hidden} cannot be divided among {heads} heads")
    inner, eps = config.size("n_inner", 4 * hidden), config.number("layer_norm_epsilon", 1e-5)
    builder = Builder(config, weights, factory, hidden, eps, layer_norm=True)
    spec = AttentionSpec(dtype, heads, heads, hidden // heads, factory.limits.block_size)
    gelu = ActivationSpec(dtype, inner, "gelu_tanh")
    root = "transformer." if weights.has("transformer.wpe.weight") else ""

    def tensors(name: str, k: int, n: int) -> WeightAndBias:
        return weights.projection({name: n}, k, transposed=True), weights.load(f"{name}.bias", n)

    def layer(index: int) -> LlamaLayer:
        at = f"{root}h.{index}"
        return LlamaLayer(
            builder.linear(f"{at}.ln_1", tensors(f"{at}.attn.c_attn", hidden, 3 * hidden)),
            *builder.attention(index, spec, rotations=None),
            builder.residual_linear(tensors(f"{at}.attn.c_proj", hidden, hidden)),
            builder.linear(f"{at}.ln_2", tensors(f"{at}.mlp.c_fc", hidden, inner), gelu),
            builder.residual_linear(tensors(f"{at}.mlp.c_proj", inner, hidden)),
        )

    layers = [layer(index) for index in range(config.size("n_layer"))]
    positions = weights.load(f"{root}wpe.weight", config.size("n_positions"), hidden)
    return builder.decoder(
        f"{root}wte", layers, f"{root}ln_f", config.flag("tie_word_embeddings", True), positions=positions
    )


GPT2 = Family(build, lambda config: (config.size("n_positions"), "n_positions"), stretches=False)
