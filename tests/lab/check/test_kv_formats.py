"""`new kv_format`, and the faults that the check of a format must find."""

import ml_dtypes
import numpy as np
import pytest

from cupyengine.device import float16
from cupyengine.errors import InputError
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import Trial, check_case, skip_reason
from cupyengine.lab.variant_cases import variant_cases
from cupyengine.ops.cases.kv_format import FormatCase
from cupyengine.ops.small.rope import RopeSpec
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from tests.commands import declare, edit, needs_sanitizer
from tests.models.answers import LIMIT, output_logprobs, scored
from tests.tiny import FIXTURES, tiny_llm

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def template(cli):
    cli("new", "kv_format", "mine").expect(0, "mine.py", "mine.cu", "mine.attention.cu", "mine.bench.yaml")


def check_first_case(device, kind):
    registry = Registry(["mine.py"])
    choice = Choice(registry.named(kind, "mine"))
    case = next(
        each for each in variant_cases(registry, choice.variant) if not skip_reason(choice, device, each)
    )
    return check_case(registry, choice, device, case)


@pytest.mark.parametrize("kind", ["kv_format", "attention"])
def test_the_template_is_right(cpu, kind):
    assert check_first_case(cpu, kind) < 2**-9


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("mine.py", "astype(float32) - 8", "astype(float32) - 7", r"decode\(encode\(x\)\) loses"),
        ("mine.py", "(head_dim // 2,)", "(head_dim,)", r"encode\(\) gives rows of"),
        ("mine.py", '{"k": codes, "v"', '{"keys": codes, "v"', "must have `k` and `v`"),
        (
            "mine.cu",
            "int(rintf(row.x[2 * pair] / step))",
            "int(row.x[2 * pair] / step)",
            "`k_blocks` is wrong",
        ),
        pytest.param("mine.cu", "even | odd << 4", "odd | even << 4", "`k_blocks` is wrong", marks=slow),
        pytest.param("mine.cu", "row.is_value ? v_scales : k_scales", "k_scales", "is wrong", marks=slow),
        pytest.param(
            "mine.attention.cu", "weight * v_scales", "weight * k_scales", "`out` is wrong", marks=slow
        ),
    ],
)
def test_a_fault_is_found(cpu, file, old, new, message):
    edit(file, old, new)
    with pytest.raises(Mismatch, match=message):
        check_first_case(cpu, "attention" if "attention" in file else "kv_format")


def test_a_kernel_may_break_ties_its_own_way(cpu):
    edit("mine.cu", *["rintf", "roundf"] * 2)
    registry = Registry(["mine.py"])
    case = FormatCase(RopeSpec(float16, 15, 5, 64), (300,), (300,))
    trial = Trial(registry, Choice(registry.named("kv_format", "mine")), cpu, case)
    trial.call.run()
    assert (cpu.to_host(trial.buffers["v_blocks"]) != trial.case.expected(trial.arrays)["v_blocks"]).any()
    trial.verify()


def test_fp8_rounds_every_float16_as_ml_dtypes_does(registry, device):
    case = FormatCase(RopeSpec(float16, 15, 5, 64), (256,), (256,), unrotated=True)
    values = np.arange(2**16, dtype=np.uint16).view(float16)
    values = np.resize(values[~np.isnan(values)], (256, 5, 64))
    with device.active():
        trial = Trial(registry, Choice(registry.named("kv_format", "fp8")), device, case)
        device.write(trial.buffers["qkv"], np.tile(values, (1, 5, 1)).reshape(256, -1))
        trial.call.run()
        blocks, rows = np.divmod(trial.arrays["slots"], 16)
        codes = device.to_host(trial.buffers["v_blocks"])[blocks, :, rows]
    np.testing.assert_array_equal(
        codes, values.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    )


def test_a_format_may_refuse_a_model_and_an_attention_that_lacks_it_is_refused():
    options = {"plugins": ["mine.py"], "kv_cache_dtype": "mine"}
    with pytest.raises(InputError, match=r"'naive' cannot serve .* 'kv_format:mine'"):
        tiny_llm(attention="naive", **options)
    declare("mine.py", "unsupported = classmethod(lambda cls, device, spec: f'not {spec.head_dim}')")
    with pytest.raises(InputError, match=r"kv_format variant 'mine' cannot serve .* not 64"):
        tiny_llm(**options)


def test_it_serves_a_model_with_its_kernel_as_without():
    found = {}
    for attention in ("mine", "auto"):
        llm = tiny_llm(plugins=["mine.py"], kv_cache_dtype="mine", attention=attention)
        (result,) = llm.generate(list(range(5, 40)), scored(max_tokens=4, n=2), use_tqdm=False)
        found[llm.stats()["options"]["attention"]] = [output_logprobs(sample) for sample in result.outputs]
        assert llm.stats()["kv_bytes_per_token"] == 2 * 2 * (32 + 4)
    np.testing.assert_allclose(found["mine"], found["reference"], rtol=0, atol=LIMIT)


@slow
@needs_sanitizer
def test_check_takes_both_on_their_cases_and_in_a_model(cli):
    model = ("--model", FIXTURES / "llama", "--set", "kv_cache_dtype=mine", "--set", "eval.tokens=80")
    cli("check", "mine.py", *model).expect(0, "PASS kv_format/mine", "PASS attention/mine", "within rounding")


@slow
def test_its_suite_times_attention_on_each_format(cli):
    cli("bench", "mine.bench.yaml").expect(0, "-int8", "-mine", "3 passed")
