"""Mistral: Llama with a sliding window."""

from cupyengine.models.decoder import Decoder, Family
from cupyengine.models.llama import build_llama_like, sliding_windows
from cupyengine.models.model_config import ModelConfig
from cupyengine.models.parts import Parts
from cupyengine.models.weights import Weights


def build(config: ModelConfig, weights: Weights, parts: Parts) -> Decoder:
    return build_llama_like(config, weights, parts, kv_heads=8, windows=sliding_windows(config, first=0))


MISTRAL = Family(build)
