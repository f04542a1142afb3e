"""Qwen2, which is Llama with a QKV bias, and Qwen3, which has an RMSNorm on each head in its place."""

from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import build_llama_like, sliding_windows
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory


def build_qwen2(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    return build_llama_like(config, weights, factory, kv_heads=32, qkv_bias=True, windows=_windows(config))


def build_qwen3(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    biased = config.flag("attention_bias", False)
    return build_llama_like(
        config,
        weights,
        factory,
        kv_heads=32,
        head_dim=128,
        qkv_bias=biased,
        output_bias=biased,
        head_norms=True,
        windows=_windows(config),
    )


def _windows(config: ModelConfig) -> list[int] | None:
    if config.flag("use_sliding_window", False):
        return sliding_windows(config, first=config.size("max_window_layers", 28, least=0))
    config.layer_types(("full_attention",))
    return None


QWEN2 = Family(build_qwen2)
QWEN3 = Family(build_qwen3)
