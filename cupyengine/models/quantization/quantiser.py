"""Round-to-nearest quantisation, which needs no calibration data."""

import ml_dtypes
import numpy as np

from cupyengine.device import DType, HostArray, float32
from cupyengine.ops.packed import Packing, pack

_FP8_MAX = 448


def quantise(packing: Packing, weight: HostArray, dtype: DType) -> dict[str, HostArray]:
    """The arrays of a `PackedWeight`. A weight that is not finite gives a scale that is not."""
    n, k = weight.shape
    size = packing.group or k
    groups = weight.astype(float32, order="C")
    if k % size:
        groups = np.pad(groups, ((0, 0), (0, -k % size)))
    with np.errstate(all="ignore"):
        rounding = _with_zero_point if packing.zeros else _symmetric
        codes, scales, zeros = rounding(packing, groups.reshape(-1, size), dtype)
    by_row = None if zeros is None else zeros.reshape(n, -1)
    return pack(packing, codes.reshape(n, -1)[:, :k], scales.reshape(n, -1), by_row)


def _symmetric(packing: Packing, groups: HostArray, dtype: DType) -> tuple[HostArray, HostArray, None]:
    """The largest magnitude in a group gets the largest code."""
    largest = _FP8_MAX if packing.format == "fp8" else packing.middle - 1
    low, high = _range(groups)
    scales = (np.maximum(high, -low) / largest).astype(dtype)
    groups *= _inverse(scales)
    steps = np.clip(groups, -largest, largest, out=groups)
    if packing.format == "fp8":
        return steps.astype(ml_dtypes.float8_e4m3fn).view(np.uint8), scales, None
    return np.rint(steps, out=steps).astype(np.int8).view(np.uint8) + packing.middle, scales, None


def _with_zero_point(
    packing: Packing, groups: HostArray, dtype: DType
) -> tuple[HostArray, HostArray, HostArray]:
    """The codes span a group's range, and one of them stands for 0."""
    top, (low, high) = 2**packing.bits - 1, _range(groups)
    inverse = _inverse((high - low) / top)
    zeros = np.rint(-low * inverse)
    steps = groups * inverse
    np.minimum(np.rint(steps, out=steps), top - zeros, out=steps)
    # The scale is then fitted so that the error is orthogonal to the weights: rounding does not shrink them.
    scales = np.einsum("gw,gw->g", groups, groups) * _inverse(np.einsum("gw,gw->g", steps, groups))
    steps += zeros
    return steps.astype(np.uint8), scales.astype(dtype), zeros.astype(np.uint8)


def _range(groups: HostArray) -> tuple[HostArray, HostArray]:
    """Of each group, with 0 in it, as columns. On short rows `reduceat` is twice as fast as `min`."""
    flat, starts = groups.reshape(-1), np.arange(0, groups.size, groups.shape[1])
    low, high = np.minimum.reduceat(flat, starts), np.maximum.reduceat(flat, starts)
    return np.minimum(low, 0)[:, None], np.maximum(high, 0)[:, None]


def _inverse(values: HostArray) -> HostArray:
    """0 for a group of zeros, or of weights too small for their inverse to be finite."""
    inverse: HostArray = 1 / values.astype(float32)
    inverse[np.isinf(inverse)] = 0
    return inverse
