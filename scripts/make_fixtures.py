"""Makes the tiny checkpoints in tests/fixtures/, and transformers' answers for them and for real models.

    pip install torch transformers
    python scripts/make_fixtures.py [NAME...]

Each folder gets `expected.json`: for a few prompts, the greedy tokens in float32, the log-probability
of every prompt and output token, and the error that transformers itself makes in each 16-bit type.
"""

import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
VOCAB = 301
OUTPUT_TOKENS = 12
MARGIN = 5e-3
"""The least gap between the top two logits at any greedy step, so that rounding cannot change a token."""

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<{{ message.role }}>{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)


@dataclass(frozen=True)
class Tiny:
    model_type: str
    config: dict[str, Any] = field(default_factory=dict)
    shard_size: str = "1GB"
    older_form: dict[str, Any] = field(default_factory=dict)
    """Changes to the saved `config.json`, made before transformers reads it back. `...` drops a key."""


COMMON = {
    "vocab_size": VOCAB,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def sizes(hidden: int, inner: int, heads: int, kv_heads: int, **more: Any) -> dict[str, Any]:
    widths = {"hidden_size": hidden, "intermediate_size": inner}
    return widths | {"num_attention_heads": heads, "num_key_value_heads": kv_heads} | more


TRANSFORMERS_4 = {"rope_parameters": ..., "dtype": ..., "torch_dtype": "bfloat16"}
SECOND_LAYER_SLIDES = {"use_sliding_window": True, "sliding_window": 11, "max_window_layers": 1}

TINY = {
    "llama": Tiny("llama", sizes(48, 96, 3, 1, head_dim=64, tie_word_embeddings=True)),
    "llama3": Tiny(
        "llama",
        sizes(40, 56, 2, 1, head_dim=128, attention_bias=True, mlp_bias=True, rope_parameters=LLAMA3_ROPE),
        shard_size="100KB",
    ),
    "mistral": Tiny(
        "mistral",
        sizes(40, 72, 4, 2, head_dim=64, sliding_window=19),
        older_form=TRANSFORMERS_4 | {"rope_theta": 900.0, "rope_scaling": {"type": "linear", "factor": 2.0}},
    ),
    "qwen2": Tiny("qwen2", sizes(40, 88, 7, 1, head_dim=64, tie_word_embeddings=True) | SECOND_LAYER_SLIDES),
    "qwen3": Tiny("qwen3", sizes(40, 56, 2, 1, head_dim=128, rms_norm_eps=0.05, attention_bias=True)),
    "gpt2": Tiny("gpt2", {"n_embd": 128, "n_inner": 40, "n_head": 2, "max_position_embeddings": 96}),
    "lfm2": Tiny(
        "lfm2",
        sizes(48, 100, 3, 1, head_dim=64, block_multiple_of=24, num_hidden_layers=4, full_attn_idxs=[2]),
        older_form={"full_attn_idxs": ...},
    ),
    "lfm2_older": Tiny(
        "lfm2",
        sizes(44, 70, 2, 2, block_multiple_of=10, block_ffn_dim_multiplier=1.3, tie_word_embeddings=False)
        | {"num_hidden_layers": 3, "full_attn_idxs": [1], "conv_L_cache": 4, "conv_bias": True},
        older_form=TRANSFORMERS_4
        | dict.fromkeys(("layer_types", "intermediate_size", "tie_word_embeddings"), ...)
        | {"block_ff_dim": 70, "tie_embedding": False},
    ),
}

REAL = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2_real": "openai-community/gpt2"}
REAL_PROMPTS = (
    "The capital of France is",
    "def fibonacci(n):\n",
    "A paged cache keeps the keys and values of a sequence in blocks of a fixed size, which need not lie "
    "side by side in memory. A table maps each logical block to a physical one, much as an operating system",
)


def make_tiny(name: str, tiny: Tiny) -> None:
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    for seed in range(100):
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(tiny.model_type, **COMMON | tiny.config)
        model = transformers.AutoModelForCausalLM.from_config(config)
        randomise(model)
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size=tiny.shard_size)
        if tiny.older_form:
            saved = json.loads((folder / "config.json").read_text()) | tiny.older_form
            kept = {key: value for key, value in sorted(saved.items()) if value is not ...}
            (folder / "config.json").write_text(json.dumps(kept, indent=2) + "\n")
        prompts = [torch.randint(2, VOCAB, (length,)).tolist() for length in (1, 7, 16, 33, 70)]
        if write_expected(folder, str(folder), prompts):
            return
    raise SystemExit(f"{name}: no seed gives a top-two margin of {MARGIN}")


def randomise(model: Any) -> None:
    """Fresh models have zero biases and unit norms, which would hide a bias or a norm that is left out."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter.normal_(1.0 if name.endswith("weight") else 0.0, 0.3)
            else:
                parameter.normal_(0.0, 1.2 * parameter.shape[-1] ** -0.5)


def write_expected(folder: Path, source: str, prompts: list[list[int]]) -> bool:
    """Returns whether every greedy step had the margin."""
    models = {
        name: transformers.AutoModelForCausalLM.from_pretrained(source, dtype=getattr(torch, name)).eval()
        for name in ("float32", "bfloat16", "float16")
    }
    rows, margin = [], float("inf")
    for prompt in prompts:
        tokens = list(prompt)
        for _ in range(OUTPUT_TOKENS):
            top = logits(models["float32"], tokens)[-1].topk(2)
            margin = min(margin, float(top.values[0] - top.values[1]))
            tokens.append(int(top.indices[0]))
        row = {"prompt": prompt, "output": tokens[len(prompt) :]}
        rows.append(row | {name: logprobs(model, tokens) for name, model in models.items()})
    folder.mkdir(exist_ok=True)
    lines = ",\n".join(json.dumps(row) for row in rows)
    (folder / "expected.json").write_text(f'{{"margin": {margin:.4f}, "rows": [\n{lines}\n]}}\n')
    return margin >= MARGIN


def logits(model: Any, tokens: list[int]) -> Any:
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].float()


def logprobs(model: Any, tokens: list[int]) -> list[float]:
    """Of each token after the first."""
    table = logits(model, tokens).log_softmax(-1)
    return [round(float(table[position, token]), 6) for position, token in enumerate(tokens[1:])]


def make_tokenizer(folder: Path) -> None:
    """Byte-level, so that any text encodes, and characters beyond ASCII span several tokens."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCAB - 3, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator(REAL_PROMPTS, trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def main(names: list[str]) -> None:
    for name in names or [*TINY, *REAL]:
        if name in TINY:
            make_tiny(name, TINY[name])
        else:
            encode = transformers.AutoTokenizer.from_pretrained(REAL[name]).encode
            if not write_expected(FIXTURES / name, REAL[name], [encode(text) for text in REAL_PROMPTS]):
                raise SystemExit(f"{name}: the top-two margin is below {MARGIN}")
        if name == "llama":
            make_tokenizer(FIXTURES / name)


if __name__ == "__main__":
    main(sys.argv[1:])
