"""The bundled kernels, run from the PTX that NVIDIA's compiler makes of them."""

import functools
from contextlib import nullcontext

import pytest

from cupyengine.device import float16
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.paths import CUDA_DIR
from tests import stand_in
from tests.commands import copy, edit, needs_nvrtc
from tests.device import test_ptx
from tests.ops.test_variants import PAIRS, check

pytestmark = needs_nvrtc

# `make test-cupy` runs the same cases from the same PTX for sm_90, where there is a stand-in driver.
ARCHS = [75] if stand_in.installed else [75, 90]


@functools.cache
def card(arch):
    return CpuDevice(arch=arch, compiler="nvidia")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "case"), [pair for pair in PAIRS if pair.values[0].variant.needs_compiler]
)
@pytest.mark.parametrize("arch", ARCHS, ids="sm_{}".format)
def test_every_variant_passes_its_cases(registry, arch, choice, case):
    check(registry, choice, card(arch), case)
    assert list(card(arch).front_ends) == ["nvidia"]


@pytest.mark.parametrize("swap", [None, ("{%8, %9}", "{%9, %8}"), ("{%4, %5, %6, %7}", "{%4, %6, %5, %7}")])
def test_the_asm_strings_of_ptx_cuh_are_what_runs(tmp_path, monkeypatch, swap):
    """The host's compiler sees only their twins, so it could not tell."""
    header = copy(CUDA_DIR / "include" / "ptx.cuh", tmp_path / "ptx.cuh")
    monkeypatch.setattr(test_ptx, "PROBES", copy(test_ptx.PROBES, tmp_path / "probes.cu"))
    copy(CUDA_DIR / "include" / "tensor_core.cuh", tmp_path / "tensor_core.cuh")
    edit(header, *swap or ())
    with pytest.raises(AssertionError, match="Mismatched elements") if swap else nullcontext():
        test_ptx.check_mma(card(90), float16, 16)
