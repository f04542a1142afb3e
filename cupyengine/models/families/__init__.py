"""The supported architectures."""

from cupyengine.errors import unknown
from cupyengine.models.decoder import Family
from cupyengine.models.families.gemma3 import GEMMA3
from cupyengine.models.families.gpt2 import GPT2
from cupyengine.models.families.gpt_neox import GPT_NEOX
from cupyengine.models.families.lfm2 import LFM2
from cupyengine.models.families.llama import LLAMA
from cupyengine.models.families.mistral import MISTRAL
from cupyengine.models.families.phi3 import PHI3
from cupyengine.models.families.qwen import QWEN2, QWEN3
from cupyengine.models.families.smollm3 import SMOLLM3
from cupyengine.models.loading.model_config import ModelConfig

FAMILIES = {
    "Gemma3ForCausalLM": GEMMA3,
    "Gemma3ForConditionalGeneration": GEMMA3,
    "GPT2LMHeadModel": GPT2,
    "GPTNeoXForCausalLM": GPT_NEOX,
    "Lfm2ForCausalLM": LFM2,
    "LlamaForCausalLM": LLAMA,
    "MistralForCausalLM": MISTRAL,
    "Phi3ForCausalLM": PHI3,
    "Qwen2ForCausalLM": QWEN2,
    "Qwen3ForCausalLM": QWEN3,
    "SmolLM3ForCausalLM": SMOLLM3,
}


def family_of(config: ModelConfig) -> Family:
    architectures = config.get("architectures")
    if not isinstance(architectures, list) or not architectures:
        raise config.error(f"`architectures` must name one of: {', '.join(FAMILIES)}")
    if str(architectures[0]) not in FAMILIES:
        raise config.error(unknown("architecture", architectures[0], FAMILIES))
    config.require("is_causal", (True,))
    return FAMILIES[architectures[0]]
