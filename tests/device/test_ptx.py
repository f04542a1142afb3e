"""Each PTX wrapper against NVIDIA's fragment layouts, so that a twin cannot share a kernel's mistake."""

from pathlib import Path

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, float32, int32
from cupyengine.device.cpu.device import CpuDevice

PROBES = Path(__file__).with_name("ptx_probes.cu")

LANE, ELEMENT = np.indices((32, 8))
GROUP, IN_GROUP = LANE >> 2, LANE % 4
# (row, column) of each lane's elements in m16n8k16, and (supplying lane, element there) in ldmatrix.x4.
A = (GROUP + 8 * np.isin(ELEMENT, (2, 3, 6, 7)), IN_GROUP * 2 + (ELEMENT & 1) + 8 * (ELEMENT >= 4))
B = ((IN_GROUP * 2 + (ELEMENT & 1) + 8 * (ELEMENT >= 2))[:, :4], GROUP[:, :4])
C = ((GROUP + 8 * (ELEMENT >= 2))[:, :4], (IN_GROUP * 2 + (ELEMENT & 1))[:, :4])
LDMATRIX = (8 * (ELEMENT // 2) + GROUP, IN_GROUP * 2 + (ELEMENT & 1))
LDMATRIX_TRANS = (8 * (ELEMENT // 2) + IN_GROUP * 2 + (ELEMENT & 1), GROUP)


def probe(device, name, dtype=float16, half_k=False, pending=1):
    if dtype == bfloat16 and not device.capabilities.bfloat16:
        pytest.skip("this card has no bfloat16")
    return device.kernel(PROBES, name, {"DTYPE": dtype, "HALF_K": half_k, "IN_FLIGHT": pending})


def check_mma(device, dtype, k):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-8, 9, shape).astype(float32) for shape in ((16, 16), (16, 8), (16, 8)))
    registers = [
        device.to_device(np.ascontiguousarray(x.astype(dtype)).view(np.uint32)) for x in (a[A], b[B])
    ]
    sums = device.to_device(c[C])
    probe(device, "probe_mma", dtype, half_k=k == 8)(1, 32, *registers, sums)
    np.testing.assert_array_equal(device.to_host(sums), (a[:, :k] @ b[:k] + c)[C])


@pytest.mark.parametrize(("dtype", "k"), [(float16, 16), (bfloat16, 16), (float16, 8)], ids=str)
def test_mma(device, dtype, k):
    check_mma(device, dtype, k)


def test_two_half_products_stand_in_on_a_t4():
    check_mma(CpuDevice(arch=75), float16, 16)


@pytest.mark.parametrize("transpose", [False, True])
def test_ldmatrix(device, transpose):
    rows, order = np.arange(256, dtype=np.uint16).reshape(32, 8), np.random.default_rng(0).permutation(32)
    out = device.empty((32, 4), np.uint32)
    inputs = device.to_device(rows.view(np.uint32)), device.to_device(order.astype(int32))
    probe(device, "probe_ldmatrix")(1, 32, *inputs, out, transpose)
    expected = rows[order][LDMATRIX_TRANS if transpose else LDMATRIX]
    np.testing.assert_array_equal(device.to_host(out).view(np.uint16), expected)


def copy_two_groups(device, pending):
    source, out = np.arange(1, 257, dtype=float32).reshape(2, 32, 4), device.empty((2, 32, 4), float32)
    probe(device, "probe_copy", pending=pending)(1, 32, device.to_device(source), out)
    source[1, 1::2] = 0
    return device.to_host(out), source[:, ::-1]


def test_asynchronous_copies(device):
    np.testing.assert_array_equal(*copy_two_groups(device, pending=1))


def test_a_missing_wait_reads_nan_on_the_emulator(cpu):
    got, expected = copy_two_groups(cpu, pending=2)
    assert np.isnan(got[0]).all()
    np.testing.assert_array_equal(got[1], expected[1])


def test_exp2(device):
    values = np.array([-np.inf, *np.linspace(-30, 30, 31)], float32)
    array = device.to_device(values)
    probe(device, "probe_exp2")(1, 32, array)
    np.testing.assert_allclose(device.to_host(array), np.exp2(values.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_rounding_at_every_value_and_every_tie(device, dtype):
    with np.errstate(all="ignore"):
        exact = np.arange(2**16, dtype=np.uint16).view(dtype).astype(float32)
        values = np.concatenate([exact, exact / 2 + np.roll(exact, 1) / 2, exact * np.float32(1.0007)])
        values[np.isnan(values) | (abs(values) < 1e-37)] = 0  # a GPU flushes float32's subnormals
        expected = values.astype(dtype)
    outputs = [device.empty(len(values), kind) for kind in (dtype, np.uint32, float32)]
    probe(device, "probe_rounding", dtype)(len(values) // 256, 256, device.to_device(values), *outputs)
    rounded, packed, widened = map(device.to_host, outputs)
    np.testing.assert_array_equal(rounded.view(np.uint16), expected.view(np.uint16))
    np.testing.assert_array_equal(widened, expected.astype(float32))
    pairs = np.stack([expected, np.ones_like(expected)], axis=1)
    np.testing.assert_array_equal(packed, pairs.view(np.uint32)[:, 0])


def test_shuffles_and_votes(device):
    out, lane = device.empty((6, 32), int32), np.arange(32)
    probe(device, "probe_warp")(1, 32, out)
    assert device.to_host(out).tolist() == [
        [3] * 8 + [11] * 8 + [19] * 8 + [27] * 8,
        np.where(lane % 16 < 3, lane, lane - 3).tolist(),
        np.where(lane % 16 > 12, lane, lane + 3).tolist(),
        (lane ^ 5).tolist(),
        [0x02020202] * 32,
        [7] * 32,
    ]
