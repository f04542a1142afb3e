"""The instructions that move data and synchronise, each in a tiny kernel: on both devices, and sanitized."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.device.sanitizer.watch import Finding
from tests.commands import copy, edit, needs_nvrtc, needs_sanitizer, place

PROBES = Path(__file__).with_name("probes.cu")
LANE = np.arange(32)


def run(device, name, threads, *arguments, path=PROBES, shared=0, arch=75, **constants):
    """Returns the arrays among the arguments, as the kernel leaves them."""
    if device.capabilities.arch < arch:
        pytest.skip(f"it needs sm_{arch}")
    kernel = device.kernel(path, name, {name.upper(): 1})
    for symbol, values in constants.items():
        kernel.set_constant(symbol, values)
    given = [device.to_device(each) if isinstance(each, np.ndarray) else each for each in arguments]
    kernel(1, threads, *given, shared=shared)
    return [device.to_host(each) for each in given if device.holds(each)]


def ints(*shape):
    return np.zeros(shape, np.int32)


def spaces(device, **options):
    (out,) = run(
        device, "spaces", 4, ints(4, 4), -3, 1e6, shared=16, given=np.float32([1000, 2000]), **options
    )
    assert out.tolist() == [[30, 6, 300, 24], [999, 2020, 1300, 2000], [1, 2, 2, 4], [1_000_006] * 4]


def atomics(device, **options):
    others = np.zeros(1, np.uint64), np.zeros(1, np.float32), np.zeros(2, np.float16)
    words, wide, total, halves = run(device, "atomics", 64, ints(6), *others, **options)
    assert words.tolist() == [63 * 32, -58, np.bitwise_xor.reduce(np.arange(64) ** 2), 4, 6, 64]
    assert (wide[0], total[0], *halves) == (2**63, 32, 64, -128)


def warps(device, **options):
    (out,) = run(device, "warps", (8, 4), ints(10, 32), **options)
    expected = [
        LANE // 8 * 8 + 3,
        np.where(LANE % 16 >= 2, LANE - 2, LANE),
        np.where(LANE % 8 < 3, LANE + 5, LANE),
        LANE ^ 9,
        sum(2**lane for lane in range(0, 32, 3)),
        6,
        15 << LANE // 4 * 4,
        np.where(LANE < 16, 0, 0xFFFF0000),
        np.where(LANE < 2, LANE, 99),
        496 - 28_000 if device.capabilities.arch >= 80 else 0,
    ]
    np.testing.assert_array_equal(out, np.array(np.broadcast_arrays(*expected)).astype(np.int32))


def barriers(device, **options):
    (out,) = run(device, "barriers", 96, ints(33), **options)
    assert out.tolist() == [*(300 + 3 * (31 - LANE)), 1015]


def copies(device, **options):
    _, out = run(device, "copies", 1, np.int32([1, 2, 3, 4]), ints(4, 4), arch=80, **options)
    assert out.tolist() == [[1, -1, -1, -1], [3, 4, -1, -1], [1, 2, 3, 0], [0, 0, 0, 0]]


def mbarriers(device, **options):
    rows = np.arange(96, dtype=np.int32).reshape(3, 32) ** 2
    _, out = run(device, "mbarriers", 64, rows, ints(32), arch=80, **options)
    np.testing.assert_array_equal(out, rows.sum(0)[::-1])


def libraries(device, **options):
    values = np.arange(128, dtype=np.int32) ** 2
    _, out = run(device, "libraries", 128, values, ints(2, 128), **options)
    np.testing.assert_array_equal(out[0], values[::-1].reshape(2, 64).sum(1).repeat(64))
    np.testing.assert_array_equal(out[1], values.reshape(-1, 8).cumsum(1).ravel())


FAMILIES = [spaces, atomics, warps, barriers, copies, mbarriers, libraries]


@pytest.mark.parametrize("probe", FAMILIES)
def test_gives_the_expected_values(card, probe):
    probe(card)


def test_calls_and_printf(card, capfd):
    (out,) = run(card, "calls", 2, np.int32([3, 7]))
    assert out.tolist() == [7012, 5007]
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "text c  7.00 -1099511627776 0xff 100%\n"


@pytest.fixture(scope="session")
def sanitized():
    return SanitizedDevice(arch=89, compiler="nvidia", timeout=2)


@needs_nvrtc
@needs_sanitizer
@pytest.mark.parametrize("probe", FAMILIES)
def test_the_sanitizer_finds_nothing_in_a_sound_kernel(sanitized, probe):
    probe(sanitized)


FAULTS = {
    "static": (
        spaces,
        "fixed[t] = t + 1,",
        "fixed[t + 1] = t,",
        "write.* element 4 of `fixed`",
        "fixed[t + 1]",
    ),
    "dynamic": (
        spaces,
        "sized[t] = 100",
        "sized[t - 1] = 100",
        "write.* element -1 of `sized`",
        "sized[t - 1]",
    ),
    "constant": (spaces, "= table[t]", "= table[t + 1]", "read.* element 4 of `table`", "table[t + 1]"),
    "local": (spaces, "own[(i + t) % 8]", "own[i + 99 * t]", "write of an array that is local", "99 * t"),
    "misaligned": (copies, "out[i] = tile[i]", "out[i] = *(int4*)&in->y", "misaligned.* of `in`", "&in->y"),
    "no wait": (copies, '"cp.async.wait_all;"', '""', "missing wait.* `tile`", "out[i] = tile[i]"),
    "named": (barriers, 'asm volatile("bar.sync 1, 64;" ::: "memory");', "", "`passed`", "+= passed[31"),
    "not full": (mbarriers, "wait(full, round % 2);", "", "`row`", "+= row[31 - lane]"),
    "not empty": (mbarriers, "if (round) wait(empty, (round - 1) % 2);", "", "`row`", "(row + lane)"),
    "not ready": (mbarriers, "__syncthreads();  // the barriers", "//", "race.* `empty`", "wait(empty"),
    "deadlock": (mbarriers, "[%0], 32;", "[%0], 33;", "deadlock: it waits at an mbarrier", "wait(full"),
}


@needs_nvrtc
@needs_sanitizer
@pytest.mark.parametrize(("probe", "old", "new", "says", "at"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found_with_its_line_and_variable(sanitized, tmp_path, probe, old, new, says, at):
    edit(path := copy(PROBES, tmp_path / "faulty.cu"), old, new)
    with pytest.raises(Finding, match=says) as found:
        probe(sanitized, path=path)
    assert place(path, at) in str(found.value)
