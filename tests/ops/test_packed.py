"""The layout of packed weights, against its description read a code at a time."""

import ml_dtypes
import numpy as np
import pytest

from cupyengine.ops.packed import Packing, dequantise, pack

PACKINGS = [Packing("int4", 32, True), Packing("int4"), Packing("int8", 128, True), Packing("fp8", 64)]


def code_at(row, bits, column):
    tile, inside = divmod(column, 512 // bits)
    step, quarter, of_eight = inside // 32, inside % 32 // 8, inside % 8
    word, of_word = divmod(8 * step + of_eight, 32 // bits)
    value = int(row.view("<u4")[16 * tile + 4 * quarter + word])
    place = [0, 2, 4, 6, 1, 3, 5, 7].index(of_word) if bits == 4 else of_word
    return value >> bits * place & 2**bits - 1


@pytest.mark.parametrize("packing", PACKINGS, ids=str)
def test_codes_lie_as_described_and_the_padding_weighs_nothing(packing):
    rng, k = np.random.default_rng(0), 200
    group = np.arange(k) // (packing.group or k)
    codes = rng.integers(2**packing.bits, size=(3, k), dtype=np.uint8)
    codes[codes & 0x7F == 0x7F] = 1
    scales = rng.integers(1, 9, (3, group[-1] + 1)) / 8
    zeros = rng.integers(2**packing.bits, size=scales.shape) if packing.zeros else None
    arrays = pack(packing, codes, scales, zeros)

    assert [[code_at(row, packing.bits, i) for i in range(k)] for row in arrays["codes"]] == codes.tolist()
    assert sum(array.nbytes for array in arrays.values()) == packing.nbytes(3, k, scales.dtype)
    if packing.format == "fp8":
        values = codes.view(ml_dtypes.float8_e4m3fn).astype(float)
    else:
        values = codes.astype(float) - (zeros[:, group] if packing.zeros else 2 ** (packing.bits - 1))
    weights = dequantise(packing, packing.padded(k), **arrays)
    np.testing.assert_array_equal(weights[:, :k], values * scales[:, group])
    assert not weights[:, k:].any()
