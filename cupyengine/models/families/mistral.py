"""Mistral: Llama with a sliding window."""

from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import build_llama_like, sliding_windows, window_of
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    config = config.with_defaults(num_key_value_heads=8, sliding_window=4096)
    windows = sliding_windows(config, window_of(config), lambda layer: True)
    return build_llama_like(config, weights, factory, windows=windows)


MISTRAL = Family(build)
