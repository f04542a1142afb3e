"""The shipped variants under the sanitizer, and the counts that `flash` is held to."""

import dataclasses
import re

import pytest

from cupyengine.device import bfloat16
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.lab.trial import Trial
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.base import OnHost
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import BUNDLED, Registry
from cupyengine.registry.kinds import SMALL_OPERATIONS
from cupyengine.testing import checks
from tests.commands import needs_sanitizer

pytestmark = [needs_sanitizer, pytest.mark.slow]

SHIPPED = [
    f"{entry.variant.kind}/{entry.variant.name}"
    for entry in Registry().entries()
    if entry.origin == BUNDLED and not issubclass(entry.variant, OnHost)
]


@pytest.mark.parametrize("variant", SHIPPED)
def test_passes_with_no_finding(variant):
    ran = 0
    for check in checks(only=variant):
        try:
            check()
            ran += 1
        except pytest.skip.Exception as skipped:
            assert "needs a GPU" not in str(skipped)
    assert ran


@pytest.mark.parametrize("kind", SMALL_OPERATIONS)
def test_no_kernel_is_said_to_move_less_than_the_minimum(cli, kind):
    printed = cli("check", "--only", f"{kind}/kernel", "--device", "cpu").expect(0).out
    assert min(map(float, re.findall(r"([0-9.]+) times the minimum", printed))) >= 1


@pytest.mark.skipif(is_clang(find_compiler() or "c++"), reason="Clang splits vector accesses")
@pytest.mark.parametrize(
    ("spec", "lengths", "multiprocessors"),
    [
        (AttentionSpec(bfloat16, 15, 5, 64), (0, 1, 4096, *range(100, 240, 10)), 6),  # ranges are shared
        (AttentionSpec(bfloat16, 32, 8, 128), (4096,), CARDS[90].multiprocessors),  # Llama 3.1 8B on an H100
        (AttentionSpec(bfloat16, 9, 3, 64), (8192,), CARDS[90].multiprocessors),  # SmolLM2
    ],
)
def test_flash_decode_moves_little_more_than_it_must(registry, spec, lengths, multiprocessors):
    device, case = SanitizedDevice(), AttentionCase(spec, lengths)
    device.capabilities = dataclasses.replace(device.capabilities, multiprocessors=multiprocessors)
    trial = Trial(registry, Choice(registry.named("attention", "flash")), device, case)
    with device.counting() as kernels:
        trial.call.run()
    trial.verify()
    (counts,) = kernels
    least = 2 * 2 * spec.head_dim * (sum(lengths) * spec.num_kv_heads + len(lengths) * spec.num_heads)
    assert least <= counts.moved <= 1.05 * least
    assert counts.conflicts == 0
