"""`new` in an empty folder: what it writes must check, serve and be timed as it is."""

import json
import re
from pathlib import Path

import pytest

from cupyengine.device.source.sources import load_source
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS
from tests.commands import EXAMPLES, copy, edit, needs_sanitizer
from tests.tiny import FIXTURES, expected_rows

POLICIES = ("allocator", "eviction", "retention", "scheduling", "drafter")
IN_A_CONFIG = {
    "attention": ("llama", {"attention": "mine"}),
    "conv": ("lfm2", {"conv": "mine"}),
    "allocator": ("llama", {"allocator": "mine"}),
    "scheduling": ("llama", {"scheduling": "mine"}),
    "drafter": ("llama", {"speculative_config": {"method": "mine", "num_speculative_tokens": 3}}),
    "retention": ("llama", {"retention": "mine"}),
    "eviction": ("llama", {"allocator": {"name": "radix", "eviction": "mine"}}),
}


def run_model(cli, kind):
    """Returns the tokens, and those that transformers gives."""
    model, chosen = IN_A_CONFIG[kind]
    row = expected_rows(model)[0]
    config = {"model": str(FIXTURES / model), "dtype": "float32", "num_blocks": 16, "plugins": ["mine.py"]}
    config["prompts"] = [{"prompt_token_ids": row["prompt"]}]
    config["sampling"] = {"temperature": 0, "max_tokens": len(row["output"]), "ignore_eos": True}
    Path("run.yaml").write_text(json.dumps(config | chosen))
    cli("run", "run.yaml", "--output", "out.jsonl", "--stats", "stats.jsonl", "--overwrite").expect(0)
    assert chosen.items() <= json.loads(Path("stats.jsonl").read_text())["options"].items()
    return json.loads(Path("out.jsonl").read_text())["outputs"][0]["token_ids"], row["output"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gets_a_plugin_that_loads(cli, kind):
    cli("new", kind, "mine").expect(0, "mine.py", "mine.bench.yaml")
    assert Registry(["mine.py"]).named(kind, "mine").kind == kind
    assert Path("mine.cu").exists() == (kind not in POLICIES)


def test_a_copy_of_a_bundled_kernel_brings_the_headers_that_lie_beside_it(cli):
    cli("new", "sampler", "mine").expect(0, "mine.slice.cuh")
    text = load_source(Path("mine.cu"), {}).text
    assert "struct Slice" in text and '#include "' not in text and "cuda/sampler" not in text


@pytest.mark.parametrize(
    "kind",  # the tutorial's test checks the attention template
    [
        *POLICIES,
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("conv", "conv1d", "norm")),
    ],
)
def test_the_template_passes_its_check(cli, kind):
    cli("new", kind, "mine")
    printed = cli("check", "mine.py").expect(0, f"PASS {kind}/mine").out
    assert printed.count("skipped") == printed.count("skipped: it does not declare")  # opt-in features


@pytest.mark.slow
@pytest.mark.parametrize("kind", IN_A_CONFIG)
def test_the_template_serves_a_model(cli, kind):
    cli("new", kind, "mine")
    got, expected = run_model(cli, kind)
    assert got == expected


@pytest.mark.slow
def test_an_edit_to_the_kernel_or_its_header_takes_effect(cli):
    cli("new", "attention", "mine")
    Path("factor.cuh").write_text("constexpr float FACTOR = -5;\n")
    edit(
        "mine.cu",
        "constexpr int TILE",
        '#include "factor.cuh"\nconstexpr int TILE',
        "? result",
        "? FACTOR * result",
    )
    got, expected = run_model(cli, "attention")
    assert got != expected
    edit("factor.cuh", "-5", "1")
    assert run_model(cli, "attention")[0] == expected


@pytest.mark.slow
def test_the_suite_times_it_beside_the_default(cli):
    cli("new", "eviction", "mine")
    cli("bench", "mine.bench.yaml").expect(0, "mine", "lru")


@pytest.mark.parametrize("present", ["mine.py", "mine.cu", "mine.bench.yaml"])
def test_it_overwrites_nothing(cli, present):
    Path(present).write_text("my work")
    cli("new", "attention", "mine").expect(2, present, "nothing is overwritten")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {present: "my work"}


BAD = [
    (["atention", "mine"], "did you mean 'attention'"),
    (["attention", "../mine"], "cannot be a name"),
    (["attention", "auto"], "cannot be a name"),
    (["attention", "flash"], "already a variant"),
    (["kv_format", "flash"], "already a variant of attention"),
    (["kv_format", "mine", "--from", "a.cu"], "leave it out"),
    (["allocator", "mine", "--from", "a.cu"], "Python alone"),
    (["conv1d", "mine", "--from", "a.cu"], "a.cu is not a file"),
    (["conv1d", "mine", "--from", __file__], "has no __global__ function"),
]


@pytest.mark.parametrize(("arguments", "says"), BAD)
def test_bad_input_writes_nothing(cli, arguments, says):
    cli("new", *arguments).expect(2, says)
    assert not list(Path().iterdir())


@needs_sanitizer
def test_from_wraps_a_file_and_leaves_the_launch(cli):
    source = copy(EXAMPLES / "conv1d/boring.cu", "it's mine.cu")
    cli("new", "conv1d", "mine", "--from", source).expect(0, "Fill in the launch")
    listed = re.findall(r"\.\.\.,  # (.*)", Path("mine.py").read_text())[2:]
    assert listed == [
        "const float* input",
        "const float* kernel",
        "float* output",
        "int input_size",
        "int kernel_size",
    ]
    cli("check", "mine.py").expect(1, "mine.py:", "fill in the launch")
    assert source.read_bytes() == (EXAMPLES / "conv1d/boring.cu").read_bytes()


def test_from_names_an_instance_of_each_template(cli):
    cli("new", "norm", "mine", "--from", Path(__file__).parents[1] / "lab/check/learners/templated_reduce.cu")
    assert re.findall(r"SOURCE, '(.*)'", Path("mine.py").read_text()) == [
        "lab::sum<float, 256>",
        "lab::clear<float>",
    ]
