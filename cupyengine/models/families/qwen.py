"""Qwen2, which is Llama with a QKV bias, and Qwen3, which has an RMSNorm on each head in its place."""

from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import build_llama_like, sliding_windows, window_of
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory


def build_qwen2(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config = config.with_defaults(num_key_value_heads=32)
    return build_llama_like(config, weights, factory, qkv_bias=True, windows=_windows(config))


def build_qwen3(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config = config.with_defaults(num_key_value_heads=32, head_dim=128)
    biased, windows = config.flag("attention_bias", False), _windows(config)
    return build_llama_like(
        config, weights, factory, qkv_bias=biased, output_bias=biased, head_norms=True, windows=windows
    )


def _windows(config: ModelConfig) -> list[int]:
    slides = config.flag("use_sliding_window", False)
    window = window_of(config.with_defaults(sliding_window=4096)) if slides else 0
    return sliding_windows(
        config, window, lambda layer: layer >= config.size("max_window_layers", 28, least=0)
    )


QWEN2 = Family(build_qwen2)
QWEN3 = Family(build_qwen3)
