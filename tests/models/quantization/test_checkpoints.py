"""Quantised checkpoints, which scripts/make_quantised_fixtures.py packed with each format's own library."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cupyengine.errors import InputError
from cupyengine.models.quantization import weights
from tests.models.answers import check_16_bits, check_float32
from tests.tiny import FIXTURES, SMALL, expected_rows, greedy, tiny_llm

NAMES = sorted(path.name for path in (FIXTURES / "quantised").iterdir())
ATTENTION = "model.layers.0.self_attn"


def llm_of(name, **options):
    return tiny_llm(f"quantised/{name}", **options)


def rows_of(name):
    return expected_rows(f"quantised/{name}")


@pytest.fixture
def altered(tmp_path):
    """Copies a fixture with other settings, by their dotted paths in its quantization_config, or tensors."""

    def alter(name, changes=(), tensors=None):
        folder = shutil.copytree(FIXTURES / "quantised" / name, tmp_path / name)
        config = json.loads((folder / "config.json").read_text())
        for path, value in dict(changes).items():
            *sections, key = f"quantization_config.{path}".rstrip(".").split(".")
            inside = config
            for section in sections:
                inside = inside[section]
            inside[key] = value
        (folder / "config.json").write_text(json.dumps(config))
        if tensors:
            tensors(stored := load_file(folder / "model.safetensors"))
            save_file(stored, folder / "model.safetensors")
        return folder

    return alter


@pytest.mark.parametrize("name", NAMES)
def test_matches_transformers_on_the_same_weights_dequantised(name, monkeypatch):
    monkeypatch.setattr(weights, "_PIECE", 2**12)  # several pieces to a matrix, as in a real model
    check_float32(llm_of(name), rows_of(name))


@pytest.mark.slow
def test_float16_with_act_order_on_the_tuned_kernels(device):
    """On a card, `auto` expands no weight for a step of few rows, in a graph or not."""
    keys = {"device": device.name, "dtype": "float16", "max_num_batched_tokens": 8, "max_num_seqs": 2}
    linear = "auto" if device.capabilities.cupy else "skinny"
    graphed = llm_of("gptq_act_order", **keys, linear=linear)
    check_16_bits(graphed, rows_of("gptq_act_order"), "float16")
    assert graphed.stats()["graph_replays"]

    def eager_launches(linear):
        llm = llm_of("gptq_act_order", **keys, linear=linear, enforce_eager=True)
        llm.generate([[2]], greedy(1), use_tqdm=False)
        return llm.stats()["launches"]

    if device.capabilities.cupy:  # the dense head is the library's, with a launch for its norm
        assert eager_launches("auto") == eager_launches("skinny") + 1


def test_a_profile_counts_packed_bytes_and_every_launch(cli):
    work = {"prompts": [[2]], "sampling": {"max_tokens": 1}, "linear": "library"}
    Path("run.yaml").write_text(
        json.dumps(SMALL | work | {"model": str(FIXTURES / "quantised/gptq_act_order")})
    )
    cli("run", "run.yaml", "--profile", "trace.json", "--stats", "stats.jsonl").expect(0, "permute")
    (run,) = json.loads(Path("trace.json").read_text())["cupyengine"]["runs"]
    launches = json.loads(Path("stats.jsonl").read_text())["launches"]
    assert sum(row["launches"] for row in run["operations"]) == launches
    (linear,) = (row for row in run["operations"] if row["kind"] == "linear")
    packed = (320 + 128 + 96) * (64 + 4 * 5) + 96 * (128 + 8 * 5)
    assert packed < linear["least_bytes"] - 4 * 32 * 96 < 1.15 * packed  # beside the head; with the rows


def test_weight_bytes_counts_packed_and_dense_modules_as_they_are():
    # In float32. A row of K = 96 is a tile with 4 groups, and one of K = 192 is two. down_proj is dense.
    packed = (320 + 128) * (64 + 4 * 5) + 96 * (128 + 8 * 5)
    dense = 4 * (96 * 64 + 2 * 32 * 96 + 3 * 96)
    stats = llm_of("awq").stats()
    assert (stats["weight_bytes"], stats["options"]["quantization"]) == (packed + dense, "awq")


@pytest.mark.parametrize("name", ["gptq_act_order", "tensors_int4", "fp8_block"])
def test_dummy_weights_have_the_checkpoints_format(name):
    dummy = llm_of(name, load_format="dummy")
    assert dummy.stats()["weight_bytes"] == llm_of(name).stats()["weight_bytes"]
    (result,) = dummy.generate([[2, 3]], greedy(2, logprobs=0), use_tqdm=False)
    assert np.isfinite(result.outputs[0].cumulative_logprob)


@pytest.mark.parametrize("name", ["fp8_block", "tensors_fp8"])
def test_dynamic_fp8_activations_are_left_wide_with_a_notice(name, caplog):
    llm_of(name)
    assert "only its weights are fp8" in caplog.text


WEIGHTS = "config_groups.group_0.weights"
SAME_MODEL = {
    "capitals": ("awq", {"quant_method": "AWQ", "version": "GEMM"}),
    "a module's own setting": (
        "gptq_act_order",
        {"bits": 8, "group_size": 128, "dynamic": {"+:.*": {"bits": 4, "group_size": 32}}},
    ),
    "g_idx decides the order": ("gptq_act_order", {"desc_act": False}),
    "no strategy": ("tensors_int4", {f"{WEIGHTS}.strategy": None, "quantization_status": "frozen"}),
}


@pytest.mark.parametrize(("name", "changes"), SAME_MODEL.values(), ids=SAME_MODEL)
def test_other_forms_of_the_config(altered, name, changes):
    check_float32(tiny_llm(altered(name, changes)), rows_of(name))


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("tensors_int4", {"symmetric": True}),
        ("tensors_int8", {"symmetric": False}),
        ("tensors_int4", {"actorder": "group"}),
    ],
    ids=["symmetric", "asymmetric", "act-order"],
)
def test_another_config_group_with_scales_of_the_same_shape_is_not_taken(altered, name, other):
    config = json.loads((FIXTURES / "quantised" / name / "config.json").read_text())
    own = config["quantization_config"]["config_groups"]["group_0"]
    first = own | {"targets": ["re:.*experts.*"], "weights": own["weights"] | other}
    folder = altered(name, {"config_groups": {"group_0": first, "group_1": own}})
    check_float32(tiny_llm(folder), rows_of(name))


@pytest.mark.parametrize(
    "meta", [None, {"quantizer": ["optimum:1.24.0", "auto_gptq:0.7.1"]}, {"quantizer": ["gptqmodel:7.10.0"]}]
)
def test_a_zero_of_0_borrows_only_in_the_checkpoints_of_a_writer_that_let_it(altered, meta):
    def wrap_each_alone(tensors):
        shifts = np.arange(0, 32, 4, dtype=np.uint32)
        for name in [name for name in tensors if name.endswith("qzeros")]:
            zeros = (tensors[name].view(np.uint32) + 0x11111111)[..., None] >> shifts
            tensors[name] = ((zeros - 1 & 15) << shifts).sum(-1, dtype=np.uint32).view(np.int32)

    folder = altered("gptq_zero_of_0", {"meta": meta}, wrap_each_alone)
    check_float32(tiny_llm(folder), rows_of("gptq_zero_of_0"))


INT8_INPUTS = {"num_bits": 8, "type": "int", "dynamic": True}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gptq", {"bits": 3}, "quantization_config: bits 3 is not supported"),
        ("gptq", {"dynamic": {"+:.*up_proj": {"bits": 2}}}, "bits 2 is not supported"),
        ("gptq", {"group_size": 16}, "group_size 16 is not supported"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format 'marlin' is not supported"),
        ("gptq", {"is_marlin_format": True}, "is_marlin_format True is not supported"),
        ("gptq", {"quant_method": "bitsandbytes"}, "quant_method 'bitsandbytes' is not supported"),
        ("gptq", {"": {"load_in_4bit": True}}, "quant_method is missing"),
        ("gptq", {"": None}, "has no tensor .*weight; it is quantised"),
        ("gptq", {"bits": 8}, "qweight does not fit"),
        ("gptq_act_order", {"group_size": 64}, "scales does not fit"),
        ("awq", {"version": "gemv"}, "version 'gemv' is not supported"),
        ("awq", {"zero_point": False}, "zero_point False is not supported"),
        ("fp8_tensor", {"activation_scheme": "static"}, "'static'; quantised activations are not supported"),
        ("fp8_block", {"weight_block_size": [16]}, r"weight_block_size \[16\] is not supported"),
        ("tensors_int8", {"config_groups.group_0.input_activations": INT8_INPUTS}, "quantised activations"),
        ("tensors_fp8", {"config_groups.group_0.input_activations.dynamic": False}, "quantised activations"),
        ("tensors_fp8", {f"{WEIGHTS}.num_bits": 4}, "group_0: weights: num_bits 4 is not supported"),
        ("tensors_int4", {f"{WEIGHTS}.strategy": "tensor_group"}, "strategy 'tensor_group' is not supported"),
        ("tensors_unpacked", {f"{WEIGHTS}.num_bits": 4}, "num_bits 4 is supported only as pack-quantized"),
        ("tensors_int4", {"format": "marlin-24"}, "format 'marlin-24' is not supported"),
        ("tensors_int4", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ("tensors_int4", {"transform_config": {"config_groups": {"u": {}}}}, "transform_config is set"),
        ("tensors_int4", {f"{WEIGHTS}.actorder": "group"}, "has no tensor .*weight_g_idx"),
    ],
)
def test_a_setting_is_refused_by_name(altered, name, changes, message):
    with pytest.raises(InputError, match=message):
        tiny_llm(altered(name, changes))


def changed(name, change):
    return lambda tensors: tensors.update({name: np.ascontiguousarray(change(tensors.get(name)))})


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (changed(f"{ATTENTION}.k_proj.g_idx", np.sort), "must have the same act-order"),
        (changed(f"{ATTENTION}.o_proj.g_idx", np.zeros_like), "o_proj has a g_idx whose groups"),
        (
            changed(f"{ATTENTION}.o_proj.scales", lambda scales: scales * np.inf),
            "o_proj has weights that are not finite",
        ),
        (
            lambda tensors: [tensors.pop(f"{ATTENTION}.v_proj.{name}") for name in ("qweight", "scales")],
            "or none",
        ),
        (changed("model.layers.0.mlp.act.scales", lambda _: np.ones(64)), "act.scales scales an activation"),
        (changed("model.embed_tokens.qweight", lambda _: np.ones(64)), "embed_tokens is quantised"),
    ],
)
def test_tensors_that_cannot_be_served_are_named(altered, tensors, message):
    with pytest.raises(InputError, match=message):
        tiny_llm(altered("gptq_act_order", tensors=tensors))


def test_the_key_may_name_the_checkpoints_own_method_and_no_other():
    for name, method in (("awq", "awq_marlin"), ("gptq", "GPTQ"), ("tensors_int8", "compressed_tensors")):
        llm_of(name, quantization=method)
    with pytest.raises(
        InputError, match="quantization: this checkpoint is quantised already, as awq, and not int8"
    ):
        llm_of("awq", quantization="int8")
    with pytest.raises(InputError, match="has no quantization_config for awq"):
        tiny_llm(quantization="awq")
    with pytest.raises(InputError, match="unknown quantization 'bitsandbytes'"):
        tiny_llm(quantization="bitsandbytes")
