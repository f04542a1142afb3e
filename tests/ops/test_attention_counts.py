"""What `flash` and `quest` ask of the memory system, with drafts, 8-bit caches and rarer head sizes."""

import dataclasses

import pytest

from cupyengine.device import bfloat16, float16
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.lab.trial import Trial
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.attention_features import cases, format_cases
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from tests.commands import needs_sanitizer

pytestmark = [
    pytest.mark.slow,
    needs_sanitizer,
    pytest.mark.skipif(is_clang(find_compiler() or "c++"), reason="Clang splits vector accesses"),
]

FORMATS = [Registry().named("kv_format", name)() for name in ("fp8", "int8")]
MIXED = [
    case
    for case in (*cases(), *(case for kv_format in FORMATS for case in format_cases(kv_format)))
    if (case.spec.kv_format or case.spec.head_dim in (80, 96, 256)) and 1 in case.query_lens
]


def counted(registry, name, case, multiprocessors=CARDS[90].multiprocessors):
    """By default on as many multiprocessors as an H100 has, where chunks are at their shortest."""
    device = SanitizedDevice()
    device.capabilities = dataclasses.replace(device.capabilities, multiprocessors=multiprocessors)
    trial = Trial(registry, Choice(registry.named("attention", name)), device, case)
    with device.counting() as kernels:
        trial.call.run()
    trial.verify()
    return kernels


@pytest.mark.parametrize("kv_format", FORMATS, ids=str)
@pytest.mark.parametrize("shape", [(float16, 6, 2, 64), (bfloat16, 3, 1, 128)], ids=["64", "128"])
def test_flash_decode_moves_little_more_than_an_8_bit_cache_holds(registry, shape, kv_format):
    spec = AttentionSpec(*shape, kv_format=kv_format)
    (counts,) = counted(registry, "flash", AttentionCase(spec, (4096,)))
    least = 2 * 4096 * spec.num_kv_heads * (spec.head_dim + {"fp8": 0, "int8": 4}[kv_format.name])
    assert least <= counts.moved <= 1.05 * least


@pytest.mark.parametrize("case", MIXED, ids=lambda case: case.id)
def test_flash_has_no_bank_conflicts(registry, case):
    conflicts = {counts.kernel: counts.conflicts for counts in counted(registry, "flash", case)}
    assert conflicts["flash_decode"] == 0
    assert max(case.query_lens) <= case.spec.decode_queries or conflicts["flash_prefill"] == 0


@pytest.mark.parametrize(
    ("heads", "queries", "reads"),
    [((15, 5, 64), 5, 1), ((8, 2, 128), 5, 1), ((7, 1, 128), 5, 1), ((4, 2, 256), 5, 1), ((8, 1, 64), 9, 2)],
    ids=["SmolLM2", "Llama 3", "Qwen2.5", "Gemma 3", "72 rows"],
)
def test_flash_reads_the_cache_once_for_as_many_drafts_as_a_team_holds(registry, heads, queries, reads):
    case = AttentionCase(AttentionSpec(bfloat16, *heads, decode_queries=queries), (4096,), (queries,))
    (counts,) = counted(registry, "flash", case, multiprocessors=heads[1])
    print(f"{queries} queries move {counts.moved / case.cost().bytes:.3f} times the minimum")
    assert 0.99 * reads <= counts.moved / case.cost().bytes <= 1.05 * reads


def test_quest_moves_a_quarter_of_the_cache_and_its_bounds(registry):
    case = AttentionCase(AttentionSpec(bfloat16, 15, 5, 64), (4096,))
    moved = sum(counts.moved for counts in counted(registry, "quest", case))
    print(f"quest moves {moved / case.cost().bytes:.3f} of the least that exact attention must")
    assert 1 / 4 + 1 / 16 <= moved / case.cost().bytes <= 0.35
