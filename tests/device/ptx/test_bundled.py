"""The bundled kernels, run from the PTX that NVIDIA's compiler makes of them."""

import functools

import pytest

from cupyengine.device.cpu.device import CpuDevice
from tests.commands import needs_nvrtc
from tests.ops.test_variants import PAIRS, check

pytestmark = needs_nvrtc


@functools.cache
def card(arch):
    return CpuDevice(arch=arch, compiler="nvidia")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "case"), [pair for pair in PAIRS if pair.values[0].variant.needs_compiler]
)
@pytest.mark.parametrize("arch", [75, 90], ids="sm_{}".format)
def test_every_variant_passes_its_cases(registry, arch, choice, case):
    check(registry, choice, card(arch), case)
    assert list(card(arch).front_ends) == ["nvidia"]
