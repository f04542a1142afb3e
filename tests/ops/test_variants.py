"""Every registered variant of every operation, on every case of its kind."""

import pytest

from cupyengine.device.cpu.device import CpuDevice
from cupyengine.lab.compare import TOLERANCES
from cupyengine.lab.trial import check_case, skip_reason
from cupyengine.lab.variant_cases import variant_cases
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import CASES

EXACT_WITH = {"quest": {"fraction": 1}}  # the options with which an approximate variant is exact
REGISTRY = Registry()
PAIRS = [
    pytest.param(
        Choice(entry.variant, EXACT_WITH.get(entry.variant.name, {})),
        case,
        id=f"{kind}-{entry.variant.name}-{case.id}",
        marks=[pytest.mark.slow]
        if getattr(case.spec, "kv_format", None) and case.spec.head_dim != 64
        else [],
    )
    for kind in CASES
    for entry in REGISTRY.entries(kind)
    for case in variant_cases(REGISTRY, entry.variant)
]


def check(registry, choice, device, case):
    if reason := skip_reason(choice, device, case):
        pytest.skip(f"{choice.variant.name}: {reason}")
    assert check_case(registry, choice, device, case) <= max(TOLERANCES.values())


@pytest.mark.parametrize(("choice", "case"), PAIRS)
def test_agrees_with_float64(registry, device, choice, case):
    check(registry, choice, device, case)


@pytest.fixture(scope="session")
def backwards():
    return CpuDevice(reverse=True)


@pytest.mark.parametrize(
    ("choice", "case"), [pair for pair in PAIRS if pair.values[0].variant.needs_compiler]
)
def test_agrees_with_threads_in_reverse_order(registry, backwards, choice, case):
    check(registry, choice, backwards, case)


@pytest.fixture(scope="session")
def t4():
    return CpuDevice(arch=75)


@pytest.mark.parametrize(("choice", "case"), [pair for pair in PAIRS if pair.values[0].variant.tensor_cores])
def test_tensor_core_variants_agree_on_the_t4_code_path(registry, t4, choice, case):
    check(registry, choice, t4, case)


def test_case_ids_are_unique():
    assert len({pair.id for pair in PAIRS}) == len(PAIRS)
