"""The key `quantization` on dense checkpoints, and what the lab makes of it."""

import json
import pydoc_data.topics
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

from cupyengine.config.options import Options
from cupyengine.device import bfloat16, float16, float32
from cupyengine.device.cpu.dry_run import Weightless
from cupyengine.engine.build import load
from cupyengine.errors import InputError
from cupyengine.lab.check.messages import PluginCheck
from cupyengine.lab.check.models.checker import ModelChecker
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import check_case, skip_reason
from cupyengine.models.quantization.quantiser import quantise
from cupyengine.ops.cases.linear import cases
from cupyengine.ops.packed import Packing, dequantise
from cupyengine.paths import CONFIGS_DIR
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from tests.hub_models import SMOLLM2, needs_smollm2
from tests.models.answers import prompt_logprobs, scored
from tests.tiny import FIXTURES, SMALL, expected_rows, tiny_llm

INT4 = Packing("int4", 64, True)


def round_trip(packing, weight, dtype=float32):
    return dequantise(packing, weight.shape[1], **quantise(packing, weight, dtype))


@pytest.mark.parametrize("dtype", [float16, bfloat16])
@pytest.mark.parametrize(
    ("packing", "error"),
    # A step of s leaves s / sqrt(12). 200 normal values reach 3 deviations, and 64 span 4.7. e4m3's steps are
    # from 1/16 to 1/8 of the value.
    [(Packing("int8"), 3 / 127 / 12**0.5), (INT4, 4.7 / 15 / 12**0.5), (Packing("fp8"), 0.092 / 12**0.5)],
    ids=str,
)
def test_the_error_is_that_of_rounding_to_nearest(packing, error, dtype):
    weight = np.random.default_rng(0).normal(0, 0.05, (64, 200)).astype(bfloat16)
    exact = weight.astype(float)
    assert np.linalg.norm(round_trip(packing, weight, dtype) - exact) / np.linalg.norm(
        exact
    ) == pytest.approx(error, rel=0.06)


@pytest.mark.parametrize("packing", [Packing("int8"), Packing("fp8"), INT4], ids=str)
def test_rows_of_zeros_of_one_sign_and_of_next_to_nothing(packing):
    weight = np.repeat(np.float32([[0], [0.5], [-3], [1e-42], [1e-25]]), 70, axis=1)
    np.testing.assert_allclose(round_trip(packing, weight, float16), weight, rtol=2e-3, atol=1e-20)


def scores(llm, prompt):
    return prompt_logprobs(llm.generate([prompt], scored(max_tokens=1, prompt_logprobs=0), use_tqdm=False)[0])


@pytest.mark.parametrize("name", ["llama3", "gpt2", "gpt_neox"])  # shards; transposed; rows that move
def test_int8_gives_the_dense_model_on_weights_rounded_beforehand(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    for file in folder.glob("*.safetensors"):
        tensors = load_file(file)
        for key, tensor in tensors.items():
            if tensor.ndim == 2 and (".layers." in key or ".h." in key):
                wide = tensor.astype(np.float32)
                scales = np.abs(wide).max(0 if name == "gpt2" else 1, keepdims=True) / 127
                tensors[key] = np.rint(wide * (1 / scales)) * scales
        save_file(tensors, file)
    prompt = expected_rows(name)[3]["prompt"]
    ours = scores(tiny_llm(name, quantization="int8"), prompt)
    np.testing.assert_allclose(ours, scores(tiny_llm(folder), prompt), atol=1e-4)
    assert np.abs(np.subtract(ours, expected_rows(name)[3]["float32"][: len(ours)])).max() > 1e-2


@pytest.mark.parametrize("method", ["int8", "int4", "fp8"])
def test_a_weight_that_is_not_finite_is_named(method, tmp_path):
    file = shutil.copytree(FIXTURES / "llama", tmp_path / "llama") / "model.safetensors"
    tensors = load_file(file)
    tensors["model.layers.1.mlp.up_proj.weight"][3, 5] = np.nan
    save_file(tensors, file)
    with pytest.raises(InputError, match=r"layers.1.mlp.up_proj has weights that are not finite"):
        tiny_llm(file.parent, quantization=method)


def shaped(tmp_path, **sizes):
    config = json.loads((CONFIGS_DIR / "shapes/llama-3.1-8b/config.json").read_text()) | sizes
    (tmp_path / "config.json").write_text(json.dumps(config))
    return SMALL | {"model": tmp_path, "load_format": "dummy", "dtype": "bfloat16", "max_model_len": 64}


@pytest.mark.parametrize(("method", "share"), [("int8", 0.52), ("int4", 0.30)])
def test_the_bytes_of_smollm2s_projections(tmp_path, method, share):
    sizes = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    keys = shaped(tmp_path, **sizes, head_dim=64, num_hidden_layers=1, vocab_size=8) | {"linear": "library"}
    packed = load(Options(**keys, quantization=method), Weightless(90)).engine.stats.memory.weight_bytes
    others, projections = 2 * 576 * (2 * 8 + 3), 2 * 576 * (960 + 576 + 3 * 1536)
    assert share - 0.02 < (packed - others) / projections <= share


def test_no_dense_copy_stays():
    def held(**keys):
        tracemalloc.start()
        try:
            llm = tiny_llm("gpt2", max_num_batched_tokens=8, num_blocks=2, **keys)
            llm.generate([[2, 3]], scored(max_tokens=1), use_tqdm=False)
            arrays = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
            )
            return sum(trace.size for trace in arrays.traces) - llm.stats()["weight_bytes"]
        finally:
            tracemalloc.stop()

    one_expanded_matrix = 4 * 384 * 128  # of all the projections, that is a third
    assert held(quantization="int4", linear="library") < held(linear="library") + 1.1 * one_expanded_matrix


PLUGIN = """
from cupyengine.ops.linear import ReferenceLinear
from cupyengine.plugin import hookimpl

class Mine(ReferenceLinear):
    name = "mine"
    features = ("packed:int4",)

class NoZeros(Mine):
    name = "no_zeros"

    def reserve(self, rows):
        self.zeros = None
        super().reserve(rows)

@hookimpl
def cupyengine_variants():
    return [Mine, NoZeros]
"""


def test_a_plugin_is_checked_on_the_format_that_it_declares(cli, cpu):
    Path("mine.py").write_text(PLUGIN)
    registry = Registry(["mine.py"])
    mine, wrong = (Choice(registry.named("linear", name)) for name in ("mine", "no_zeros"))
    taken = [case for case in cases() if case.spec.packing and not skip_reason(mine, cpu, case)]
    assert {case.spec.packing.format for case in taken} == {"int4"}
    with pytest.raises(Mismatch):
        check_case(registry, wrong, cpu, taken[0])

    def failure(choice):
        sets = ("eval.tokens=8", "dtype=float32", "quantization=int4")
        checker = ModelChecker(
            PluginCheck(device="cpu", model=str(FIXTURES / "llama"), sets=sets), registry, choice.variant
        )
        assert any(case.spec.packing for case in checker.cases.values())
        checker.start()
        while (calls := checker.step()) is None:
            pass
        return calls.failure

    assert not failure(mine) and "int4" in failure(wrong).spec
    with pytest.raises(InputError, match=r"'mine' cannot serve .* does not declare 'packed:int8'"):
        tiny_llm(plugins=["mine.py"], linear="mine", quantization="int8")


def run_eval(cli, text, keys, **settings):
    Path("text.txt").write_text(text)
    Path("eval.yaml").write_text(yaml.safe_dump(keys | {"eval": {"text": "text.txt", **settings}}))
    ran = cli("eval", "eval.yaml", "--stats", "rows.jsonl", "--overwrite").expect(0)
    return ran, [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]


def test_eval_compares_with_the_unquantised_model(cli):
    text, keys = "Fewer bytes make a faster step.", SMALL | {"model": str(FIXTURES / "llama")}
    _, (int8, int4) = run_eval(cli, text, keys | {"matrix": {"quantization": ["int8", "int4"]}})
    assert 1e-6 < int8["quality"]["kl"] < int4["quality"]["kl"] / 20
    assert (int8["options"]["quantization"], int4["options"]["quantization"]) == ("int8", "int4")


def test_eval_compares_a_quantised_checkpoint_with_the_model_that_is_named(cli):
    for name in ("awq", "gptq"):
        shutil.copytree(FIXTURES / "quantised" / name, name)
        shutil.copy(FIXTURES / "llama/tokenizer.json", name)
    text, keys = "1+2+3+4-10", SMALL | {"model": "awq"}  # of ids that the small vocabulary has
    ran, (alone,) = run_eval(cli, text, keys)
    assert alone["quality"]["kl"] == 0 and "eval.exact_model" in ran.err
    assert run_eval(cli, text, keys, exact_model="gptq")[1][0]["quality"]["kl"] > 0.1
    cli("eval", "eval.yaml", f"--set=eval.exact_model={FIXTURES / 'llama'}").expect(
        2, "another vocabulary size"
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the text is Python 3.11's")
@needs_smollm2
def test_smollm2_loses_no_more_than_it_does_in_transformers(cli):
    """There, in float32, rounding to nearest gives a KL of 0.0023 in int8, and 0.263 in groups of 64."""
    keys = {
        "model": SMOLLM2,
        "device": "cpu",
        "dtype": "float16",
        "num_blocks": 64,
    }
    keys["matrix"] = {"quantization": ["int8", "int4"]}
    _, (int8, int4) = run_eval(cli, pydoc_data.topics.topics["execmodel"], keys, tokens=640, prefill=640)
    assert int8["quality"]["kl"] < 0.005 and int4["quality"]["kl"] <= 0.263
