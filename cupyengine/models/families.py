"""The supported architectures."""

from cupyengine.errors import unknown
from cupyengine.models.decoder import Family
from cupyengine.models.llama import LLAMA
from cupyengine.models.model_config import ModelConfig

FAMILIES = {"LlamaForCausalLM": LLAMA}


def family_of(config: ModelConfig) -> Family:
    architectures = config.get("architectures")
    if not isinstance(architectures, list) or not architectures:
        raise config.error(f"`architectures` must name one of: {', '.join(FAMILIES)}")
    if str(architectures[0]) not in FAMILIES:
        raise config.error(unknown("architecture", architectures[0], FAMILIES))
    if config.get("quantization_config"):
        raise config.error("quantization_config is set; quantised checkpoints are not supported")
    return FAMILIES[architectures[0]]
