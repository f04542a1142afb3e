"""`check --model`: a model's own shapes, the real inputs of its layers, and the call that it saves."""

import json
import re
import shlex
import shutil
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cupyengine.device import float32
from cupyengine.lab.check.messages import PluginCheck
from cupyengine.lab.check.models.checker import ModelChecker
from cupyengine.lab.check.models.judge import judge
from cupyengine.lab.check.models.recorded import RecordedCall
from cupyengine.lab.compare import TOLERANCES, Mismatch
from cupyengine.ops.attention import AttentionSpec
from cupyengine.paths import CONFIGS_DIR
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS
from tests.commands import FLOAT32, declare, edit, needs_sanitizer, place
from tests.hub_models import SMOLLM2, needs_smollm2
from tests.tiny import FIXTURES

LLAMA = FIXTURES / "llama"
ONE_CASE = ("--only", "attention/mine/float32-num_heads=15-num_kv_heads=5-head_dim=64-kv_lens=15+16+17")
SHORT = ("--set", "eval.tokens=40")
NO_RUNNING_MAXIMUM = ("largest = -INFINITY", "largest = 0", "if (score > largest)", "if (false)")
OPERATIONS = [kind.name for kind in KINDS.values() if kind.reference and kind.key]


@pytest.fixture
def mine(cli):
    cli("new", "attention", "mine").expect(0)
    declare("mine.py", FLOAT32)


@contextmanager
def altered(model, folder):
    """Yields the tensors of a copy, and then saves them."""
    file = shutil.copytree(model, folder) / "model.safetensors"
    yield (tensors := load_file(file))
    save_file(tensors, file)


@pytest.fixture
def peaked(tmp_path):
    """The tiny Llama, with scores of several hundred in its second layer."""
    with altered(LLAMA, tmp_path / "peaked") as tensors:
        tensors["model.layers.1.self_attn.q_proj.weight"] *= 64
    return tmp_path / "peaked"


def repeat_command(ran):
    return shlex.split(ran.out.partition("Repeat it with: ")[2].splitlines()[0])[1:]


def real_calls(registry, variant, model, *sets):
    job = PluginCheck(device="cpu", model=str(model), sets=("eval.tokens=40", "dtype=float32", *sets))
    checker = ModelChecker(job, registry, variant)
    checker.start()
    while (calls := checker.step()) is None:
        pass
    return calls


@needs_sanitizer
def test_a_fault_that_only_real_activations_reach(cli, mine, peaked):
    edit("mine.cu", *NO_RUNNING_MAXIMUM)
    ran = cli("check", "mine.py", *ONE_CASE, "--model", peaked, *SHORT)
    ran.expect(1, "after passing 1 case", "First call out of bounds: layer 1, prefill, step 1")
    rows = dict(re.findall(r"(?m)^ +(layer \d) +(.*)", ran.out))
    assert "out of bounds" in rows["layer 1"] and "out of bounds" not in rows["layer 0"]

    shutil.rmtree(peaked)
    (saved,) = Path().glob("mine-layer-1-*.npz")
    problem = re.search(r"`out` is .*", ran.out)[0]
    cli(*repeat_command(ran)).expect(1, f"Saved case: {saved}", problem)
    edit("mine.cu", "largest = 0", "largest = -INFINITY", "if (false)", "if (score > largest)")
    cli(*repeat_command(ran)).expect(0, "PASS attention/mine (mine.py): 1 case")


@needs_sanitizer
@pytest.mark.slow
def test_the_cases_pass_a_kernel_without_the_running_maximum_and_a_sound_one_passes_the_model(
    cli, mine, peaked
):
    ran = cli("check", "mine.py", *ONE_CASE, "--model", peaked)
    ran.expect(0, "PASS", "layer 1", "Every call is within rounding")
    edit("mine.cu", *NO_RUNNING_MAXIMUM)
    cli("check", "mine.py").expect(0, "PASS")


def test_float32s_own_rounding_is_no_fault_where_scores_are_large(cli, registry, tmp_path):
    """A large bias in the keys, as Qwen2 has, adds much to every score and leaves the softmax as it was."""
    with altered(FIXTURES / "gpt2", tmp_path / "biased") as tensors:
        _, keys, _ = np.split(tensors["transformer.h.1.attn.c_attn.bias"], 3)
        keys += 2000
    calls = real_calls(registry, registry.named("attention", "split_kv"), tmp_path / "biased")
    assert not calls.failure
    assert calls.layers["layer 1"].worst["prefill"] > TOLERANCES[float32]


@needs_sanitizer
@pytest.mark.slow
def test_the_sanitizer_sees_a_saved_call(cli, mine, peaked):
    edit("mine.cu", "  out[own] =", "  if (largest > 50) total *= 2, result += q[-1];\n  out[own] =")
    ran = cli("check", "mine.py", *ONE_CASE, "--model", peaked, *SHORT)
    ran.expect(1, "layer 1, prefill", f"By itself: {place('mine.cu', 'q[-1]')}: out-of-bounds read")


@needs_sanitizer
@pytest.mark.slow
@needs_smollm2
def test_kv_heads_taken_for_a_power_of_two_fail_with_a_model_too(cli, mine):
    edit("mine.cu", "head / GROUP", "head / GROUP & (NUM_KV_HEADS - 1)")
    ran = cli("check", "mine.py", "--model", SMOLLM2).expect(1, "FAIL attention/mine", "num_kv_heads=5")
    assert "--model" not in repeat_command(ran)


@needs_sanitizer
@pytest.mark.slow
@needs_smollm2
def test_a_fault_that_only_the_models_shape_reaches(cli, mine):
    declare("mine.py", "decode_only = True")
    edit("mine.cu", "head / GROUP", "NUM_HEADS == 9 ? head % 3 : head / GROUP")
    ran = cli("check", "mine.py", "--model", SMOLLM2, "--set", "block_size=8")
    ran.expect(1, "case: float32-num_heads=9-num_kv_heads=3-head_dim=64-block_size=8-kv_lens=1\n")
    assert cli(*repeat_command(ran)) == ran


def test_a_large_models_shapes_need_no_weights(registry):
    job = PluginCheck(
        device="cpu", model=str(CONFIGS_DIR / "shapes/llama-3.1-8b"), sets=("load_format=dummy",)
    )
    attention = ModelChecker(job, registry, registry.named("attention", "flash"))
    assert attention.specs == [AttentionSpec(np.dtype("bfloat16"), 32, 8, 128)]
    assert {case.same_launches for case in attention.cases.values()} == {True, False}
    linear = ModelChecker(job, registry, registry.named("linear", "skinny"))
    shapes = {(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (128256, 4096)}
    assert {(spec.n, spec.k) for spec in linear.specs} == shapes
    assert not linear.cases  # too large for the sanitizer


@pytest.mark.parametrize("kind", OPERATIONS)
def test_every_kind_of_operation(cli, cpu, kind):
    """The default passes, a wrong one is caught, and the saved call tells the two apart."""
    model = FIXTURES / ("quantised/gptq_act_order" if kind == "permute" else "lfm2")
    registry = Registry([Path(__file__).with_name("spoilt.py")])
    sound = next(entry.variant for entry in registry.entries(kind) if float32 in entry.variant.dtypes)
    calls = real_calls(registry, sound, model, "block_size=16")
    assert calls.layers and not calls.failure

    wrong = registry.named(kind, "spoilt")
    failure = real_calls(registry, wrong, model, "block_size=16").failure
    call = RecordedCall.load(Path(failure.saved), registry)
    call.check(Choice(sound), cpu)
    with pytest.raises(Mismatch, match=re.escape(failure.problem)):
        call.check(Choice(wrong), cpu)


FEATURES = {
    "sinks": ("attention/split_kv", "retention={name: sinks, sinks: 2, window: 8}", "block_size=4"),
    "block scores": ("attention/flash", "retention={name: heavy_hitters, heavy: 1, recent: 1}", "dtype=half"),
    "reading int8": ("attention/split_kv", "kv_cache_dtype=int8"),
    "writing int8": ("kv_format/int8",),
    "writing fp8": ("kv_format/fp8", "dtype=bfloat16"),
    "per-block memory": ("attention/quest", "attention.decode.dense_layers=0", "block_size=4"),
}


@pytest.mark.slow
@pytest.mark.parametrize("settings", FEATURES.values(), ids=FEATURES)
def test_opt_in_features_pass_and_their_calls_can_be_repeated(cli, registry, cpu, monkeypatch, settings):
    variant, calls, judge = registry.named(*settings[0].split("/")), [], RecordedCall.judge
    with monkeypatch.context() as patch:
        patch.setattr(RecordedCall, "judge", lambda *each: calls.append((each[0], judge(*each))) or 0)
        assert not real_calls(registry, variant, LLAMA, *settings[1:]).failure
    last, error = calls[-1]
    assert last.spec.features or error > 0.01  # Quest has skipped blocks
    saved = RecordedCall.load(last.save("last"), registry)
    assert saved.tests(variant)
    assert saved.check(Choice(variant), cpu) == pytest.approx(error, rel=1e-3)


@pytest.mark.slow
def test_a_cache_format_gets_its_quality(cli, registry):
    job = PluginCheck(device="cpu", model=str(LLAMA))
    case, *_ = ModelChecker(job, registry, registry.named("kv_format", "int8")).cases
    assert "num_heads=3-num_kv_heads=1" in case
    ran = cli("check", "--only", f"kv_format/int8/{case}", "--model", LLAMA, "--set", "eval.tokens=80")
    ran.expect(0, "Cases in the shapes of", "layer 1", "top-1 agreement")


PYTHON_PLUGIN = """
from cupyengine.ops.attention import ReferenceAttention
from cupyengine.plugin import hookimpl

class Mine(ReferenceAttention):
    name = "mine"
    calls = 0

    def run(self, batch, q, k_blocks, v_blocks, out):
        super().run(batch, q, k_blocks, v_blocks, out)
        self.calls += 1
        if {when}:
            {fault}

@hookimpl
def cupyengine_variants():
    return [Mine]
"""
SCALED = "self.device.write(out, (1.1 * self.device.to_host(out)).astype(out.dtype))"
IN_LAYER_1 = "batch.layer.index == 1 and batch.decode_only"


def check_python(cli, when, fault, *declared, arguments=()):
    Path("mine.py").write_text(PYTHON_PLUGIN.format(when=when, fault=fault))
    declare("mine.py", FLOAT32, *declared)
    return cli("check", "mine.py", *ONE_CASE, "--model", LLAMA, *SHORT, *arguments)


IN_PYTHON = {
    "exception": (IN_LAYER_1, "{}['key']", ("layer 1, decode", "mine.py:14: KeyError")),
    "changed input": (IN_LAYER_1, "self.device.copy(q, out)", ("`q` is an input, but was changed",)),
    "state": ("self.calls == 6", SCALED, ("layer 1, decode, step 3", "depends on the calls before it")),
    "crash": (IN_LAYER_1, "import os; os._exit(7)", ("It failed in", "exited with status 7")),
}


@pytest.mark.slow
@pytest.mark.parametrize(("when", "fault", "says"), IN_PYTHON.values(), ids=IN_PYTHON)
def test_other_ways_to_fail(cli, when, fault, says):
    check_python(cli, when, fault).expect(1, "FAIL attention/mine", *says)


@pytest.mark.slow
def test_an_approximate_variant_is_held_to_its_bound_in_every_layer(cli):
    ran = check_python(cli, IN_LAYER_1, SCALED, "approximate = True", "error_bound = 0.05")
    ran.expect(1, "layer 1, decode", "by up to 0.1 of a row's norm (the limit is 0.05)")
    prefill = ("--set", "eval.prefill=10")
    ran = check_python(cli, IN_LAYER_1, SCALED, "approximate = True", "error_bound = 0.2", arguments=prefill)
    ran.expect(0, "APPROXIMATE", "1.0e-01", "on 39 tokens, 29 of them by decode steps", "top-1 agreement")


@pytest.mark.slow
def test_a_variant_that_cannot_serve_the_model_is_not_passed_in_silence(cli):
    narrow = "unsupported = classmethod(lambda cls, device, spec: 'too few' if spec.num_heads < 4 else None)"
    ran = check_python(cli, "False", "pass", narrow)
    ran.expect(2, f"Not checked in {LLAMA}: too few", "no variant could run in")


@pytest.mark.slow
def test_a_kind_that_the_model_lacks(cli):
    ran = cli("check", "--only", "conv/reference", "--model", LLAMA)
    ran.expect(0, "the model has no conv operation")


BAD = [
    (["--model", "./absent"], "neither a folder nor a hub name"),
    (["--model", ""], "--model needs"),
    (["--model", "."], "config.json"),
    (["--model", LLAMA, "--set", "eval.text=absent.txt"], "cannot read"),
    (["--model", LLAMA, "--set", "eval.text=empty.txt"], "empty.txt is empty"),
    (["--model", LLAMA, "--set", "dtyp=float32"], "did you mean 'dtype'"),
    (["--model", LLAMA, "--set", "device=cpu"], "from --device"),
    (["--model", LLAMA, "--set", "sampling.n=2"], "only engine options"),
    (["--set", "dtype=float32"], "--set needs --model"),
    (["--model", LLAMA, "--case", "empty.txt"], "not both"),
    (["--case", "absent.npz"], "absent.npz is not a file"),
    (["--case", "empty.txt"], "is not a case that `check --model` saved"),
]


@pytest.mark.parametrize(("arguments", "says"), BAD)
def test_bad_input(cli, mine, arguments, says):
    Path("empty.txt").write_text("")
    ran = cli("check", "mine.py", *arguments).expect(2, says)
    assert ran.err.count("\n") == 1 and not ran.out


def test_a_saved_case_can_name_no_class_outside_the_contracts(tmp_path, registry):
    made = {"dataclass": "Ran", "module": "tests.commands", "members": {"status": 0, "out": "", "err": ""}}
    header = {
        "format": 1,
        "kind": "norm",
        "name": "x",
        "options": {},
        "built": [made],
        "given": {},
        "dtypes": {},
    }
    np.savez(tmp_path / "case.npz", **{"call.json": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ValueError, match="is not part of an operation's contract"):
        RecordedCall.load(tmp_path / "case.npz", registry)


@pytest.mark.parametrize(("code", "is_a_tie"), [(0x7D, True), (0x7C, False), (0x01, False)])
def test_only_a_neighbouring_code_counts_as_a_tie(registry, code, is_a_tie):
    """The reference stores 448, which is 0x7E in fp8."""
    spec = SimpleNamespace(kv_format=registry.named("kv_format", "fp8")())
    before = {name: np.zeros((1, 1, 2, 8), np.uint8) for name in ("k_blocks", "v_blocks")}
    expected, got = ({name: array + 0x7E for name, array in before.items()} for _ in range(2))
    got["k_blocks"][0, 0, 1, 3] = code
    with nullcontext() if is_a_tie else pytest.raises(Mismatch, match="k_blocks"):
        assert judge(registry.named("rope", "kernel"), spec, before, got, expected, None) == 0
