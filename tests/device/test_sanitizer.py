"""The sanitizer's findings and counts, on kernels small enough to work out by hand."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

from cupyengine.device import float32, int32
from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from cupyengine.device.sanitizer.counts import Space
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.device.sanitizer.watch import Finding
from tests.commands import needs_sanitizer, place

pytestmark = needs_sanitizer

PROBES = Path(__file__).with_name("sanitizer_probes.cu")
FINDINGS = {
    "past_the_end": "write of 4 bytes by thread 31 of block 0, at element 64 of `x`, which has 64",
    "before_the_start": "by thread 0 of block 0, at element -1 of `x`",
    "null_pointer": "through a null pointer",
    "misaligned": "needs a multiple of 16 bytes, and element 2 of `x` is 8 past one",
    "past_a_constant": "thread 8 of block 0",
    "past_a_local": "out-of-bounds index 4 by thread 4 of block 0",
    "past_shared": "by thread 32 of block 0, at element 32 of `first`, which has 32",
    "unwritten_shared": "unwritten shared memory: thread 23 of block 1 reads element 40 of `tile`",
    "warps_race": "race: thread 32 of block 0 reads element 0 of `tile`, and thread 0 of block 0 writes it",
    "half_warps": "race: thread 20 of block 1 reads element 4 of `tile`, and thread 4 of block 1 writes it",
    "one_of_many_readers_writes": "race: thread 63 of block 0 writes element 0 of `value`, and thread",
    "blocks_race": "between thread blocks: thread 0 of block 1 writes element 0 of `x`, and thread 0",
    "atomic_without_a_fence": "race between thread blocks: thread 0 of block 1 reads element 1 of `x`",
    "two_barriers": "barrier that 32 of the threads never reach: thread 0 of block 0 waits here, but",
    "lonely_shuffle": "a shuffle that 16 of the threads never reach",
    "shuffle_after_return": "but thread 20 of block 0 has already returned",
    "waits_too_little": "missing wait: thread 0 of block 0 reads element 0 of `tile`",
    "asserts": "assertion `threadIdx.x != 9` failed, in thread 9 of block 0",
    "divides": "crash in thread 0 of block 0: an integer division by zero",
    "spins": "endless loop, or too much work for the CPU device: thread 0 of block 0",
}
no_clang = pytest.mark.skipif(not shutil.which("clang++"), reason="clang++ is not installed")


@pytest.fixture(scope="module", params=[None, pytest.param("clang++", marks=[pytest.mark.slow, no_clang])])
def sanitized(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param:
            patch.setenv("CXX", request.param)
        return SanitizedDevice(timeout=0.5)


@pytest.mark.parametrize("name", FINDINGS)
def test_a_fault_is_named_with_its_line_and_threads(sanitized, name):
    if name == "divides" and platform.machine() != "x86_64":
        pytest.skip("only x86 traps on it")
    with pytest.raises(Finding) as found:
        sanitized.kernel(PROBES, name)(2, 64, sanitized.zeros(64, float32))
    assert str(found.value).partition(": ")[0] == place(PROBES, f"// {name}")
    assert FINDINGS[name] in str(found.value)


def test_sound_synchronisation_is_no_finding(sanitized):
    x = sanitized.zeros(64, float32)
    sanitized.kernel(PROBES, "sound")(2, 64, x)
    assert sanitized.to_host(x)[1] == 2 * sum(range(64))


# By the rules of NVIDIA's programming guide: 32-byte sectors, and 32 banks of 4 bytes.
STRIDES = [
    # type, global stride, shared stride, sectors read, extra passes
    ("float", 1, 1, 4, 0),
    ("float", 2, 2, 8, 1),
    ("float", 8, 32, 32, 31),
    ("float", 0, 33, 1, 0),
    ("float4", 1, 1, 16, 0),
    ("float4", 2, 2, 32, 4),  # each quarter of the warp takes two passes
]


@pytest.mark.parametrize(("element", "global_stride", "shared_stride", "sectors", "conflicts"), STRIDES)
def test_counts(element, global_stride, shared_stride, sectors, conflicts):
    if element == "float4" and is_clang(find_compiler()):
        pytest.skip("Clang may split vector accesses")
    device, size = SanitizedDevice(), 16 if element == "float4" else 4
    kernel = device.kernel(PROBES, f"strided<{element}>")
    with device.counting() as kernels:
        kernel(1, 32, device.zeros(1024, float32), device.zeros(128, float32), global_stride, shared_stride)
    (counts,) = kernels
    assert counts.moved == counts.requested == 32 * sectors + 32 * size
    assert counts.used == (32 if global_stride else 1) * size + 32 * size
    assert counts.requests == {Space.GLOBAL: 2, Space.SHARED: 2}
    assert counts.conflicts_at == ({place(PROBES, "// strided"): conflicts} if conflicts else {})


def test_intrinsics(device):
    if device.capabilities.arch < 80:
        pytest.skip("warp reductions need sm_80")
    out = device.zeros(13, int32)
    device.kernel(PROBES, "intrinsics")(1, 32, out)
    expected = [0xF0, 496, 31, 6, 0x00552277, 100 + 4 - 5 + 12 + 21, -15, 6, -2, 84, 7, 1, -1]
    np.testing.assert_array_equal(device.to_host(out), expected)
