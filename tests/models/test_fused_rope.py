"""In a model, RoPE shares attention's launch only if both variants are bundled, and changes no result."""

import pytest

from tests.tiny import expected_rows, greedy, tiny_llm

SUBCLASS = """
from cupyengine.plugin import hookimpl
from cupyengine.registry.discovery import Registry

class Mine(Registry().named("{}", "{}")):
    name = "mine"

@hookimpl
def cupyengine_variants():
    return [Mine]
"""


@pytest.mark.parametrize(
    ("model", "kind", "bundled"), [("qwen3", "rope", "kernel"), ("llama", "attention", "flash")]
)
def test_a_plugin_has_its_own_launch_and_gives_the_same_scores(tmp_path, model, kind, bundled):
    (plugin := tmp_path / "mine.py").write_text(SUBCLASS.format(kind, bundled))
    mine = {"ops": {kind: "mine"}} if kind == "rope" else {kind: "mine"}
    fused, apart = (
        tiny_llm(model, dtype="bfloat16", **options) for options in ({}, {"plugins": [plugin], **mine})
    )
    prompts, params = [row["prompt"] for row in expected_rows(model)[:3]], greedy(5, logprobs=2)
    assert fused.generate(prompts, params) == apart.generate(prompts, params)
    saved = apart.stats()["launches_per_decode_step"] - fused.stats()["launches_per_decode_step"]
    assert saved == pytest.approx(len(fused._loaded.runner.model.layers))
