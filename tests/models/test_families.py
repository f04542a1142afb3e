"""Each family against transformers, on tiny random checkpoints and on real ones."""

import json

import pytest

from cupyengine import LLM
from cupyengine.paths import CONFIGS_DIR
from tests.hub_models import SMOLLM2, needs_model, needs_smollm2
from tests.models.answers import check_16_bits, check_float32, check_rounding, scored
from tests.tiny import SMALL, expected_rows, tiny_llm

TUNED = (
    "llama",
    "llama3",
    "mistral",
    "qwen2",
    "qwen3",
    "gpt2",
    "lfm2",
    "gemma3",
    "phi3",
    "smollm3",
    "gpt_neox",
)
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
PYTHIA = "EleutherAI/pythia-70m"
GPT2 = "openai-community/gpt2"


def is_stand_in(device):
    return device.capabilities.cupy and device.capabilities.emulated


@pytest.mark.parametrize("name", [*TUNED, "lfm2_older"])
def test_float32_matches_transformers(device, name):
    check_float32(tiny_llm(name, device=device.name), expected_rows(name))


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TUNED)
def test_16_bits_on_the_tuned_kernels(device, name, dtype):
    if dtype == "bfloat16" and not device.capabilities.bfloat16:
        pytest.skip("this card has no bfloat16")
    if (name, dtype) == ("gemma3", "float16"):
        pytest.skip("Gemma 3 is refused in float16")
    if dtype == "float16" and is_stand_in(device) and name not in ("llama", "gpt2", "lfm2", "gpt_neox"):
        pytest.skip("the stand-in runs this family in bfloat16, and the same kinds of layer in float16")
    llm = tiny_llm(name, dtype=dtype, device=device.name, attention="flash", linear="skinny", conv="fused")
    check_16_bits(llm, expected_rows(name), dtype)
    assert llm.stats()["graph_replays"] > 0


@pytest.mark.parametrize("attention", ["reference", "naive", "split_kv"])
def test_sliding_window_in_each_variant(attention):
    check_float32(tiny_llm("mistral", attention=attention), expected_rows("mistral"))


@pytest.mark.slow
def test_real_gpt2_matches_transformers(device):
    llm = LLM(GPT2, **SMALL | {"device": device.name})
    check_float32(llm, expected_rows("gpt2_real"))
    (result,) = llm.generate("The capital of France is", scored(), use_tqdm=False)
    assert result.prompt_token_ids == expected_rows("gpt2_real")[0]["prompt"]


@pytest.mark.slow
@needs_smollm2
def test_real_smollm2_matches_transformers(device):
    llm = LLM(SMOLLM2, **SMALL | {"device": device.name})
    check_float32(llm, expected_rows("smollm2"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@needs_smollm2
def test_real_smollm2_in_16_bits(device, dtype):
    if dtype == "bfloat16" and not device.capabilities.bfloat16:
        pytest.skip("this card has no bfloat16")
    if dtype == "bfloat16" and is_stand_in(device):
        pytest.skip("it takes minutes on the stand-in, which has this model in float16 and GPT-2 in bfloat16")
    llm = LLM(SMOLLM2, attention="flash", **SMALL | {"dtype": dtype, "device": device.name})
    check_16_bits(llm, expected_rows("smollm2"), dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "answers", "dtype"),
    [
        # In bfloat16 even transformers is off by 2.6 nats.
        pytest.param(PYTHIA, "pythia", "float16", marks=needs_model(PYTHIA)),
        pytest.param(SMOLLM2_360M, "smollm2_360m", "float32", marks=needs_model(SMOLLM2_360M)),
        pytest.param(SMOLLM2_360M, "smollm2_360m", "auto", marks=needs_model(SMOLLM2_360M)),
    ],
)
def test_more_real_models(model, answers, dtype):
    llm = LLM(model, **SMALL | {"dtype": dtype})
    if dtype == "float32":
        check_float32(llm, expected_rows(answers))
    else:
        check_16_bits(llm, expected_rows(answers), llm.stats()["options"]["dtype"])


@pytest.mark.slow
@needs_model(PYTHIA)
def test_pythia_in_float32():
    """
    Float32 sums alone move its log-probabilities by over 2e-3, in transformers too. So the usual limit is
    held against float64 with exact products, and the default product to transformers' own error.
    """
    rows, options = expected_rows("pythia"), SMALL | {"dtype": "float32"}
    exact = [row | {"float32": row["float64"]} for row in rows]
    check_float32(LLM(PYTHIA, linear="reference", **options), exact)

    llm = LLM(PYTHIA, **options)
    results = llm.generate([row["prompt"] for row in rows], scored(), use_tqdm=False)
    assert [list(result.outputs[0].token_ids) for result in results] == [row["output"] for row in rows]
    check_rounding(llm, rows, "float32", "float64")


@pytest.mark.slow
def test_real_gpt2_in_16_bits(device):
    llm = LLM(GPT2, attention="flash", **SMALL | {"dtype": "auto", "device": device.name})
    check_16_bits(llm, expected_rows("gpt2_real"), llm.stats()["options"]["dtype"])


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["llama-3.2-1b", "llama-3.1-8b", "qwen3-0.6b", "lfm2-1.2b"])
def test_shapes_run_on_dummy_weights(tmp_path, shape):
    """With one layer of each type and a small vocabulary, to fit a small machine."""
    config = json.loads((CONFIGS_DIR / "shapes" / shape / "config.json").read_text())
    config |= {"vocab_size": 512, "num_hidden_layers": 1}
    if "full_attn_idxs" in config:
        config |= {"num_hidden_layers": 2, "full_attn_idxs": [1]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    llm = tiny_llm(tmp_path, dtype="bfloat16", load_format="dummy", max_model_len=64)
    (result,) = llm.generate([5, 6, 7], scored(max_tokens=2), use_tqdm=False)
    assert len(result.outputs[0].token_ids) == 2
    assert llm.stats()["options"]["attention"] == "flash"
