"""SmolLM3: Llama with no position encoding (NoPE) in every fourth layer."""

from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import build_llama_like, sliding_windows, window_of
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config = config.with_defaults(num_key_value_heads=4, rope_theta=2e6, tie_word_embeddings=True)
    biased, unrotated = config.flag("attention_bias", False), _unrotated(config)
    window = window_of(config) if config.flag("use_sliding_window", False) else 0
    return build_llama_like(
        config,
        weights,
        factory,
        qkv_bias=biased,
        output_bias=biased,
        mlp_bias=config.flag("mlp_bias", False),
        windows=sliding_windows(config, window, unrotated.__contains__),
        unrotated=unrotated,
    )


def _unrotated(config: ModelConfig) -> list[int]:
    """Despite its name, `no_rope_layers` has a 1 for each layer that does rotate."""
    count, every = config.size("num_hidden_layers"), config.size("no_rope_layer_interval", 4)
    rotates = config.get("no_rope_layers", [number % every > 0 for number in range(1, count + 1)])
    if not isinstance(rotates, list) or len(rotates) < count or any(each not in (0, 1) for each in rotates):
        raise config.error(f"no_rope_layers must have a 0 or a 1 for each of the {count} layers")
    return [index for index in range(count) if not rotates[index]]


SMOLLM3 = Family(build)
