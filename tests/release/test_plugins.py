"""Plugins as the first release's `new` wrote them, and its example package. They must never be remade."""

import pytest

from cupyengine.errors import InputError
from tests.commands import needs_sanitizer
from tests.tiny import FIXTURES, expected_rows, greedy, tiny_llm, tokens_of

PLUGINS = FIXTURES / "first_release" / "plugins"
KINDS = sorted(path.stem.removeprefix("old_") for path in PLUGINS.glob("old_*.py"))
SMALL = ("activation", "block_copy", "embedding", "logprobs", "norm", "rope", "sampler", "unpack")


def serves(model, kinds, **chosen):
    rows = expected_rows(model)[:2]
    llm = tiny_llm(model, plugins=[PLUGINS / f"old_{kind}.py" for kind in kinds], **chosen)
    outputs = llm.generate([row["prompt"] for row in rows], greedy(len(rows[0]["output"]), n=2, logprobs=1))
    assert tokens_of(outputs) == [row["output"] for row in rows]
    assert chosen.items() <= llm.stats()["options"].items()


@pytest.mark.parametrize("model", ["llama", "mistral"])
def test_attention_and_an_allocator_serve_a_model(model):
    serves(model, ["attention", "allocator"], attention="old_attention", allocator="old_allocator")


def test_every_other_kind_serves_a_model():
    serves(
        "lfm2",
        ["conv", "linear", "eviction", *SMALL],
        conv="old_conv",
        linear="old_linear",
        allocator={"name": "radix", "eviction": "old_eviction"},
        ops={kind: f"old_{kind}" for kind in SMALL},
    )


@pytest.mark.parametrize(
    ("kind", "model", "options", "lacks"),
    [
        ("activation", "gemma3", {}, "'geglu_tanh'"),
        ("linear", "gpt_neox", {}, "'gelu'"),
        ("norm", "gemma3", {}, "'accumulate'"),
        ("embedding", "gemma3", {}, "'scale'"),
        ("attention", "gemma3", {}, "'scale'"),
        ("rope", "gpt_neox", {}, "'partial_rotary'"),
        ("rope", "llama", {"kv_cache_dtype": "fp8"}, "'kv_format:fp8'"),
        ("attention", "llama", {"kv_cache_dtype": "int8"}, "'kv_format:int8'"),
        ("block_copy", "llama", {"kv_cache_dtype": "int8"}, "not uint8"),
    ],
)
def test_what_came_later_is_refused_by_name(kind, model, options, lacks):
    name = f"old_{kind}"
    chosen = {"ops": {kind: name}} if kind in SMALL else {kind: name}
    with pytest.raises(InputError, match=f"{kind} variant '{name}' cannot serve .*{lacks}"):
        tiny_llm(model, plugins=[PLUGINS / f"{name}.py"], **options, **chosen)


@needs_sanitizer
@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_template_passes_its_check(cli, kind):
    cli("check", PLUGINS / f"old_{kind}.py", "--device", "cpu").expect(0, f"PASS {kind}/old_{kind}")


@pytest.mark.slow
def test_a_suite_runs(cli):
    cli("bench", PLUGINS / "old_eviction.bench.yaml").expect(0, "old_eviction", "lru")
