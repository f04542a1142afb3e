"""Makes the tiny checkpoints in tests/fixtures/, and transformers' answers for them and for real models.

    pip install torch transformers
    python scripts/make_fixtures.py [NAME...]

Each folder gets `expected.json`: for a few prompts, the greedy tokens in float32, the log-probability
of every prompt and output token, and the error that transformers itself makes in each 16-bit type.
`variations.json` has the log-probabilities of one prompt under other settings for the same weights, and
`kv_formats.json` has them with every key and value rounded as each cache format rounds it.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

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
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "rope_theta": 800.0, "factor": 4.0, ORIGINAL: 256}
LONGROPE = {"type": "longrope", "short_factor": [1 + i / 8 for i in range(24)], "long_factor": [9.0] * 24}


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
    "gemma3": Tiny(
        "gemma3_text",
        sizes(24, 40, 2, 1, head_dim=256, query_pre_attn_scalar=100, sliding_window=13, rms_norm_eps=0.01),
        older_form=TRANSFORMERS_4
        | dict.fromkeys(("layer_types", "_sliding_window_pattern", "tie_word_embeddings"), ...)
        | {"sliding_window_pattern": 2, "rope_theta": 5000.0, "rope_local_base_freq": 300.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "phi3": Tiny(
        "phi3",
        sizes(128, 16, 2, 1, sliding_window=47, pad_token_id=0, tie_word_embeddings=True),
        older_form=TRANSFORMERS_4
        | {"rope_theta": 700.0, "partial_rotary_factor": 0.75, ORIGINAL: 96}
        | {"rope_scaling": LONGROPE},
    ),
    "smollm3": Tiny(
        "smollm3",
        sizes(32, 40, 3, 1, head_dim=64, num_hidden_layers=3, no_rope_layer_interval=2, pad_token_id=0)
        | {"use_sliding_window": True, "sliding_window": 21, "rope_parameters": YARN},
    ),
    "gpt_neox": Tiny(
        "gpt_neox",
        {"hidden_size": 128, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1},
        older_form=TRANSFORMERS_4 | {"rotary_pct": 0.3125, "rotary_emb_base": 400},
    ),
}

PROMPT = [(7 * position**2 + 3) % VOCAB for position in range(56)]
VARIATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "yarn as Qwen documents it": ("qwen3", {"rope_scaling": {"type": "yarn", "factor": 4.0, ORIGINAL: 128}}),
    "yarn with no original length": ("qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}),
    "yarn with no factor": ("smollm3", {"rope_parameters": YARN | {"factor": None, ORIGINAL: 64}}),
    "yarn's betas": (
        "smollm3",
        {"rope_parameters": YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False}},
    ),
    "yarn's mscale": ("smollm3", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    "yarn's attention_factor": ("smollm3", {"rope_parameters": YARN | {"attention_factor": 0.8}}),
    "original length at the top": ("smollm3", {ORIGINAL: 32}),
    "no_rope_layers": ("smollm3", {"no_rope_layers": [0, 1, 1], "layer_types": None}),
    "no window": ("smollm3", {"use_sliding_window": False, "layer_types": None, "no_rope_layers": None}),
    "longrope's factor": ("phi3", {"rope_scaling": LONGROPE | {"factor": 20.0}, "sliding_window": None}),
    "plain rope": ("phi3", {"rope_scaling": None, "partial_rotary_factor": 1.0}),
    "sequential residuals": ("gpt_neox", {"use_parallel_residual": False, "hidden_act": "gelu_fast"}),
    "whole heads rotate": ("gpt_neox", {"rotary_pct": 1.0, "attention_bias": False}),
    "layer_types": ("gemma3", {"layer_types": ["full_attention", "sliding_attention"], "rope_scaling": None}),
}

REAL = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2_360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "gpt2_real": "openai-community/gpt2",
    "pythia": "EleutherAI/pythia-70m",
}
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
    """Fresh models have zero biases and neutral norms, which would hide a bias or a norm that is left out."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.normal_(float(parameter.mean()), 0.3)
            else:
                parameter.normal_(0.0, 1.2 * parameter.shape[-1] ** -0.5)


def write_expected(folder: Path, source: str, prompts: list[list[int]]) -> bool:
    """Returns whether every greedy step had the margin."""
    dtypes = ["float32", "bfloat16", "float16"]
    if folder.name == "pythia":  # it magnifies float32's rounding so much that this is no exact answer
        dtypes.append("float64")
    models = {
        name: transformers.AutoModelForCausalLM.from_pretrained(source, dtype=getattr(torch, name)).eval()
        for name in dtypes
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


def write_variations() -> None:
    rows = []
    for name, (base, changes) in VARIATIONS.items():
        with tempfile.TemporaryDirectory() as copy:
            path = Path(shutil.copytree(FIXTURES / base, copy, dirs_exist_ok=True)) / "config.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | changes))
            model = transformers.AutoModelForCausalLM.from_pretrained(copy, dtype=torch.float32).eval()
        row = {"name": name, "base": base, "changes": changes, "prompt": PROMPT}
        rows.append(json.dumps(row | {"float32": logprobs(model, PROMPT)}))
    (FIXTURES / "variations.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")


def write_kv_formats() -> None:
    def fp8(x: Any) -> Any:
        return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()

    def int8(x: Any) -> Any:
        scales = x.abs().amax(-1, keepdim=True) / 127
        return (x / scales).round() * scales

    model = transformers.AutoModelForCausalLM.from_pretrained(FIXTURES / "llama", dtype=torch.float32).eval()
    attend, answers = (
        torch.nn.functional.scaled_dot_product_attention,
        {"prompt": PROMPT, "auto": logprobs(model, PROMPT)},
    )
    for rounded in (fp8, int8):

        def attend_rounded(q: Any, k: Any, v: Any, rounded: Any = rounded, **options: Any) -> Any:
            return attend(q, rounded(k), rounded(v), **options)

        with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", attend_rounded):
            answers[rounded.__name__] = logprobs(model, PROMPT)
    (FIXTURES / "kv_formats.json").write_text(json.dumps(answers) + "\n")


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
    for name in names or [*TINY, "variations", "kv_formats", *REAL]:
        if name == "variations":
            write_variations()
        elif name == "kv_formats":
            write_kv_formats()
        elif name in TINY:
            make_tiny(name, TINY[name])
        else:
            encode = transformers.AutoTokenizer.from_pretrained(REAL[name]).encode
            if not write_expected(FIXTURES / name, REAL[name], [encode(text) for text in REAL_PROMPTS]):
                raise SystemExit(f"{name}: the top-two margin is below {MARGIN}")
        if name == "llama":
            make_tokenizer(FIXTURES / name)


if __name__ == "__main__":
    main(sys.argv[1:])
