"""Mistral: Llama with a sliding window."""

from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.families.llama import build_llama_like, sliding_windows
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Weights
from cupyengine.models.op_factory import OpFactory


def build(config: ModelConfig, weights: Weights, factory: OpFactory) -> Decoder:
    return build_llama_like(config, weights, factory, kv_heads=8, windows=sliding_windows(config, first=0))


MISTRAL = Family(build)
