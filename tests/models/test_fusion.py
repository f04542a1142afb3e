"""In a model, only bundled variants share a launch with their neighbours. A user's runs as written."""

import pytest

from tests.models.answers import check_16_bits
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


@pytest.mark.parametrize("linear", ["auto", "skinny"])
@pytest.mark.parametrize(("kind", "in_a_layer", "at_the_end"), [("norm", 2, 1), ("activation", 1, 0)])
def test_no_product_folds_a_plugin_away(device, tmp_path, linear, kind, in_a_layer, at_the_end):
    (plugin := tmp_path / "mine.py").write_text(SUBCLASS.format(kind, "kernel"))
    options = {"device": device.name, "dtype": "float16", "linear": linear}
    fused, apart = tiny_llm(**options), tiny_llm(plugins=[plugin], ops={kind: "mine"}, **options)
    for llm in (fused, apart):
        llm.generate([[1, 2, 3]], greedy(4))
    added = apart.stats()["launches_per_decode_step"] - fused.stats()["launches_per_decode_step"]
    assert added == in_a_layer * len(fused._loaded.runner.model.layers) + at_the_end
    check_16_bits(apart, expected_rows(), "float16")
