"""Plugins as the first release's `new` wrote them, and its example package. They must never be remade."""

import pytest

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


@needs_sanitizer
@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_template_passes_its_check(cli, kind):
    cli("check", PLUGINS / f"old_{kind}.py", "--device", "cpu").expect(0, f"PASS {kind}/old_{kind}")


@pytest.mark.slow
def test_a_suite_runs(cli):
    cli("bench", PLUGINS / "old_eviction.bench.yaml").expect(0, "old_eviction", "lru")
