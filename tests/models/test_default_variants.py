"""A tiny model on what `auto` chooses. On a GPU that is `library` in eager steps, and `skinny` in graphs."""

import pytest

from cupyengine.device import open_device
from tests.models.answers import check_16_bits
from tests.tiny import expected_rows, greedy, tiny_llm, tokens_of


def answers(device):
    """Returns the first greedy tokens, and the options that gave them."""
    llm, rows = tiny_llm(device=device.name, dtype="auto"), expected_rows()
    options = llm.stats()["options"]
    check_16_bits(llm, rows, options["dtype"])
    assert options["attention"] == "flash"
    assert options["linear"] == (["library", "skinny"] if device.capabilities.cupy else "native")
    assert llm.stats()["graph_replays"] > 0
    return tokens_of(llm.generate([row["prompt"] for row in rows], greedy(3))), options


def test_auto_on_each_device(device):
    assert answers(device)[0] == [row["output"][:3] for row in expected_rows()]


def test_auto_on_each_device_with_eager_steps(device):
    """These prompts are short enough for graphs, where a long one is not."""
    llm = tiny_llm(device=device.name, dtype="auto", enforce_eager=True)
    check_16_bits(llm, expected_rows(), llm.stats()["options"]["dtype"])
    assert llm.stats()["options"]["linear"] == ("library" if device.capabilities.cupy else "native")


@pytest.mark.parametrize(
    ("name", "dtype"), [("cuda:0", "bfloat16"), ("cuda:1", "float16")], ids=["H100", "T4"]
)
def test_the_stand_in_gives_the_cpu_devices_answers(gpu, name, dtype):
    tokens, options = answers(open_device(name))
    assert (options["device"], options["dtype"]) == (name, dtype)
    prompts = [row["prompt"] for row in expected_rows()]
    assert tokens == tokens_of(tiny_llm(dtype=dtype).generate(prompts, greedy(3)))
