"""The forms in which checkpoints are really saved, and the settings that must be refused."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cupyengine.errors import InputError
from cupyengine.tokenizer.chat_template import ChatTemplate
from tests.models.answers import LIMIT, check_outputs, output_logprobs, prompt_logprobs, scored
from tests.tiny import FIXTURES, expected_rows, tiny_llm


@pytest.fixture
def altered(tmp_path):
    """Copies a fixture with changes to its config, where `...` drops a key, or to its tensors."""

    def alter(name, changes, tensors=None):
        folder = shutil.copytree(FIXTURES / name, tmp_path / str(len(list(tmp_path.iterdir()))))
        config = json.loads((folder / "config.json").read_text()) | changes
        (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not ...}))
        if tensors:
            save_file(tensors(load_file(folder / "model.safetensors")), folder / "model.safetensors")
        return folder

    return alter


def renamed(old, new):
    return lambda tensors: {name.replace(old, new): tensor for name, tensor in tensors.items()}


def with_masks(tensors):
    """As the original GPT-2 has it: no prefix, and each layer's causal mask among the weights."""
    return renamed("transformer.", "")(tensors) | {"h.0.attn.bias": np.tri(96, dtype=bool)[None, None]}


LINEAR_ROPE = {"rope_type": "linear", "factor": 2, "rope_theta": 900}


def config_of(name):
    return json.loads((FIXTURES / name / "config.json").read_text())


GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 5000},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300},
}
WITH_VISION = dict.fromkeys(config_of("gemma3"), ...) | {
    "architectures": ["Gemma3ForConditionalGeneration"],
    "text_config": {key: value for key, value in config_of("gemma3").items() if key != "head_dim"},
}
NEOX_ROPE = {"rope_theta": 400, "partial_rotary_factor": 0.3125}
VARIATIONS = json.loads((FIXTURES / "variations.json").read_text())

SAME_MODEL = {
    "rope by layer type": (
        "gemma3",
        {"rope_parameters": GEMMA_ROPES, "rope_scaling": ..., "rope_theta": ..., "rope_local_base_freq": ...},
    ),
    "a vision tower": ("gemma3", WITH_VISION, renamed("model.", "language_model.model.")),
    "a vision tower, renamed": ("gemma3", WITH_VISION, renamed("model.", "model.language_model.")),
    "su": ("phi3", {"rope_scaling": config_of("phi3")["rope_scaling"] | {"type": "su"}}),
    "neox rope_parameters": (
        "gpt_neox",
        {"rotary_pct": ..., "rotary_emb_base": ..., "rope_parameters": NEOX_ROPE},
    ),
    "a head of its own though tied": ("qwen3", {"tie_word_embeddings": True}),
    "rope_parameters": ("mistral", {"rope_scaling": ..., "rope_theta": ..., "rope_parameters": LINEAR_ROPE}),
    "null rope_scaling": ("qwen3", {"rope_parameters": ..., "rope_scaling": None, "rope_theta": 10000}),
    "torch_dtype": ("qwen3", {"dtype": ..., "torch_dtype": "float32"}),
    "default head_dim": ("qwen3", {"head_dim": ...}),
    "unused window": ("qwen3", {"sliding_window": 3, "max_window_layers": 0, "layer_types": ...}),
    "max_window_layers": ("qwen2", {"layer_types": ...}),
    "layer_types over max_window_layers": ("qwen2", {"max_window_layers": 0}),
    "full_attn_idxs": ("lfm2", {"layer_types": ..., "full_attn_idxs": [2]}),
    "block_ff_dim first": ("lfm2", {"intermediate_size": 72, "block_ff_dim": 100}),
    "unadjusted width": ("lfm2", {"intermediate_size": 72, "block_auto_adjust_ff_dim": False}),
    "null multiplier": (
        "lfm2",
        {"intermediate_size": 108, "block_ffn_dim_multiplier": None, "block_multiple_of": 256},
    ),
    "tied by default": ("lfm2", {"tie_word_embeddings": ...}),
    "no prefix": ("gpt2", {"tie_word_embeddings": ...}, with_masks),
    "only the head kept": ("qwen2", {}, renamed("model.embed_tokens", "lm_head")),
    "untied copy": (
        "gpt2",
        {"tie_word_embeddings": False},
        lambda tensors: tensors | {"lm_head.weight": tensors["transformer.wte.weight"]},
    ),
}


@pytest.mark.parametrize("form", SAME_MODEL)
def test_another_form_of_the_same_model(altered, form):
    check_outputs(tiny_llm(altered(*SAME_MODEL[form])), expected_rows(SAME_MODEL[form][0])[3:4])


@pytest.mark.parametrize("row", VARIATIONS, ids=lambda row: row["name"])
def test_other_settings_for_the_same_weights(altered, row):
    llm = tiny_llm(altered(row["base"], row["changes"]), attention="reference", ops={"rope": "reference"})
    (result,) = llm.generate(row["prompt"], scored(max_tokens=1, prompt_logprobs=0), use_tqdm=False)
    np.testing.assert_allclose(prompt_logprobs(result), row["float32"], rtol=0, atol=LIMIT)


def test_a_stored_copy_of_a_tied_head_takes_no_memory(altered, caplog):
    def with_head(change):
        return lambda tensors: tensors | {"lm_head.weight": change(tensors["model.embed_tokens.weight"])}

    tied = sum(tensor.size for tensor in load_file(FIXTURES / "llama" / "model.safetensors").values())
    assert tiny_llm(altered("llama", {}, with_head(np.copy))).stats()["weight_bytes"] == 4 * tied
    assert not caplog.messages
    assert tiny_llm(altered("llama", {}, with_head(np.negative))).stats()["weight_bytes"] == 4 * (
        tied + 301 * 48
    )
    assert "lm_head.weight differs from model.embed_tokens.weight" in caplog.text


@pytest.mark.parametrize(("name", "longest", "why"), [("phi3", 96, "longrope"), ("smollm3", 1024, "YaRN")])
def test_the_rope_settings_decide_the_longest_context(name, longest, why):
    assert tiny_llm(name, num_blocks=128).stats()["options"]["max_model_len"] == longest
    with pytest.raises(InputError, match=f"max_model_len {longest + 1} is above .*{why}"):
        tiny_llm(name, max_model_len=longest + 1)


def test_gemma_is_refused_in_float16():
    with pytest.raises(InputError, match="overflow float16; use bfloat16 or float32"):
        tiny_llm("gemma3", dtype="float16")


def test_a_null_window_is_no_window(altered):
    short, long = expected_rows("mistral")[1], expected_rows("mistral")[3]
    llm = tiny_llm(altered("mistral", {"sliding_window": None}), attention="reference")
    check_outputs(llm, [short])  # 19 tokens in all, which the window of 19 never cuts
    (result,) = llm.generate(long["prompt"], scored(), use_tqdm=False)
    assert output_logprobs(result.outputs[0]) != pytest.approx(long["float32"][-12:], abs=0.05)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("qwen3", {"quantization_config": {"quant_method": "hqq"}}, "quantization_config"),
        ("qwen3", {"quantization": {"bits": 4}}, "quantization is set"),
        ("qwen3", {"architectures": ["Qwen3MoeForCausalLM"]}, "Qwen3MoeForCausalLM"),
        ("qwen3", {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}}, "RoPE type 'dynamic'"),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"hidden_activation": "silu"}, "hidden_activation 'silu'"),
        ("gemma3", {"sliding_window": None}, "sliding_window is null"),
        ("gemma3", {"rope_parameters": {"rope_theta": 5}}, "rope_parameters has 'rope_theta'"),
        ("phi3", {"partial_rotary_factor": 0.5}, "short_factor must list 16 positive numbers"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers must have a 0 or a 1 for each of the 3"),
        ("smollm3", {"use_sliding_window": False}, "'sliding_attention'"),
        ("gpt_neox", {"rotary_pct": 0.3}, "19 dims, which cannot rotate in pairs"),
        ("gpt_neox", {"hidden_act": "relu"}, "hidden_act 'relu'"),
        ("qwen3", {"rope_parameters": {"rope_type": "linear"}}, "needs the setting 'factor'"),
        ("qwen3", {"rope_parameters": {"rope_theta": "big"}}, "rope_theta must be a positive number"),
        ("qwen3", {"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "for each layer type"),
        ("qwen3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen3", {"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ("qwen3", {"is_causal": False}, "is_causal"),
        ("qwen3", {"attention_bias": "no"}, "attention_bias must be true or false"),
        ("qwen3", {"head_dim": 63}, "even head_dim"),
        ("qwen3", {"num_key_value_heads": 3}, "2 attention heads cannot be shared among 3"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "'sliding_attention'"),
        ("qwen2", {"layer_types": ["full_attention", "chunked_attention"]}, "'chunked_attention'"),
        ("qwen2", {"layer_types": ["full_attention"]}, "layer_types must list all 2 layers"),
        ("qwen2", {"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        ("mistral", {"sliding_window": -1}, "sliding_window must be a positive integer"),
        ("gpt2", {"activation_function": "gelu"}, "activation_function 'gelu'"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"n_head": 3}, "n_embd 128 cannot be divided among 3"),
        ("lfm2", {"conv_L_cache": 1}, "conv_L_cache must be an integer of 2 or more"),
        ("lfm2", {"block_use_swiglu": False}, "block_use_swiglu"),
        ("lfm2", {"block_auto_adjust_ff_dim": False}, r"w1.weight has shape \[72, 48\]"),
        ("lfm2_older", {"full_attn_idxs": [3]}, "full_attn_idxs must list layers below 3"),
    ],
)
def test_refused_by_name(altered, name, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_llm(altered(name, changes))


def test_integer_weights_are_refused(altered):
    name = "model.layers.0.conv.conv.weight"
    folder = altered("lfm2", {}, lambda tensors: tensors | {name: np.ones((48, 1, 3), np.int8)})
    with pytest.raises(InputError, match=f"{name} is I8, but config.json implies"):
        tiny_llm(folder)


def test_a_chat_template_in_either_file(altered):
    folder, messages = altered("llama", {}), [{"role": "user", "content": "Hi"}]
    assert ChatTemplate(folder).render(messages) == "<s><user>Hi</s><assistant>"
    (folder / "chat_template.jinja").write_text("{{ bos_token }}[{{ messages[0].content }}]")
    assert ChatTemplate(folder).render(messages) == "<s>[Hi]"


def test_the_default_of_several_templates_is_used_and_may_mark_the_generation(tmp_path):
    marked = "{% generation %}{{ messages[0].content }}{% endgeneration %}{{ eos_token }}"
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": marked}]
    settings = {"chat_template": templates, "eos_token": {"content": "</s>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert ChatTemplate(tmp_path).render([{"role": "user", "content": "Hi"}]) == "Hi</s>"


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "has no chat template"), ("{{ raise_exception('no') }}", "refuses this conversation: no")],
)
def test_a_chat_that_cannot_be_rendered_says_why(tmp_path, template, message):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    with pytest.raises(InputError, match=message):
        ChatTemplate(tmp_path).render([{"role": "user", "content": "Hi"}])


def test_a_role_is_read_in_any_letter_case():
    def render(role):
        return ChatTemplate(FIXTURES / "llama").render([{"role": role, "content": " Hi"}])

    assert render(" USER ") == "<s><user> Hi</s><assistant>"
    assert render("Critic") == "<s><Critic> Hi</s><assistant>"
    with pytest.raises(InputError, match=r"unknown role 'user\.' \(did you mean 'user'"):
        render("user.")


def test_linear_rope_serves_its_factor_times_the_positions_when_asked(altered):
    folder, row = altered("mistral", {"max_position_embeddings": 32}), expected_rows("mistral")[3]
    assert 32 < len(row["prompt"] + row["output"]) <= 64
    assert tiny_llm(folder).stats()["options"]["max_model_len"] == 32
    check_outputs(tiny_llm(folder, max_model_len=64), [row])
    with pytest.raises(InputError, match=r"65 is above .* times linear RoPE's factor, 64"):
        tiny_llm(folder, max_model_len=65)
