"""Which devices a check runs on: a GPU after the sanitizer, and both thread orders where that is missing."""

import pytest

from cupyengine.lab.check.messages import Check, PluginCheck
from cupyengine.lab.check.variants import checker
from tests.commands import edit, needs_sanitizer

pytestmark = pytest.mark.slow


@needs_sanitizer
def test_a_gpu_has_its_own_turn(cli, gpu):
    cli("new", "conv1d", "mine")
    edit("mine.py", '{"DTYPE": spec.dtype}', '{"DTYPE": spec.dtype, "OFF": device.capabilities.cupy}')
    edit("mine.cu", "float sum = 0;", "float sum = OFF;")
    both = checker.Checker(PluginCheck(("mine.py",)))
    assert both.devices() == [
        "the CPU device, under the sanitizer",
        "cuda:0 (stand-in for an H100, not a GPU)",
    ]
    outcome = both.run(Check("conv1d", "mine", "float32-taps=5-signals=9-length=257"))
    assert outcome.failure.startswith("on cuda:0, `out` is wrong")


def test_without_the_sanitizer_the_reverse_order_shows_a_missing_barrier(cli, monkeypatch):
    monkeypatch.setattr(checker, "sanitizer_missing", lambda: "the sanitizer needs Linux")
    cli("new", "attention", "mine")
    edit("mine.cu", "__syncthreads();  // all of the tile's scores", "//")  # thread 0 writes the only score
    plain = checker.Checker(PluginCheck(("mine.py",), device="cpu"))
    assert "unsanitized (the sanitizer needs Linux)" in plain.devices()[0]
    outcome = plain.run(
        Check("attention", "mine", "float32-num_heads=15-num_kv_heads=5-head_dim=64-kv_lens=1")
    )
    assert outcome.ran and "`out` is" in outcome.failure  # it ran, since the usual order passed
