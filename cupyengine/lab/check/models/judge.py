"""Judges what a variant did to a call's arrays by what the reference did to them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cupyengine.device import HostArray, float32
from cupyengine.lab.compare import TOLERANCES, Mismatch, compare, declared_limit, require_unchanged
from cupyengine.ops.base import wide
from cupyengine.ops.cases.base import Arrays

_NOISE_FACTOR = 4


def judge(
    variant: Any,
    spec: Any,
    before: Arrays,
    got: Arrays,
    expected: Arrays,
    reference: Callable[[Arrays], Arrays],
) -> float:
    """
    The worst relative error. An array is an output if the reference changes it, and otherwise an input.
    `reference` runs it again, on other inputs.
    """
    outputs = [name for name in got if not np.array_equal(_bits(expected[name]), _bits(before[name]))]
    for name in (name for name in got if name not in outputs):
        require_unchanged(name, got[name], before[name])
    if getattr(spec, "kv_format", None):
        outputs = [name for name in outputs if not _differs_by_ties(before[name], got[name], expected[name])]
    worst = 0.0
    for name in outputs:
        try:
            error = _error(name, got[name], expected[name], declared_limit(variant))
        except Mismatch as mismatch:
            if variant.approximate or got[name].dtype != float32 or mismatch.error == np.inf:
                raise
            # Large scores, or sums that cancel, magnify float32's own rounding beyond the usual tolerance.
            noise = _error(name, reference(_nudged(before))[name], expected[name], np.inf)
            error = _error(name, got[name], expected[name], TOLERANCES[float32] + _NOISE_FACTOR * noise)
        worst = max(worst, error)
    return worst


def _nudged(arrays: Arrays) -> Arrays:
    """With each float32 moved up or down by about one unit in its last place."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        return {
            name: (each * rng.choice([1 - 2**-23, 1 + 2**-23], each.shape)).astype(float32)
            if each.dtype == float32
            else each
            for name, each in arrays.items()
        }


def _differs_by_ties(before: HostArray, got: HostArray, expected: HostArray) -> bool:
    """Of the codes that a cache format writes, the odd one is so near a tie that it rounds either way."""
    return got.dtype not in TOLERANCES and (got != expected).sum() <= 1 + (expected != before).sum() / 1000


def _error(name: str, got: HostArray, expected: HostArray, limit: float | None) -> float:
    if got.dtype not in TOLERANCES:
        return compare(name, got, expected, limit=limit)
    # Unused rows of a cache may hold anything, and where the reference overflows there is no right answer.
    values = wide(expected)
    moot = np.isinf(values) | (np.isnan(values) & (_bits(got) == _bits(expected)))
    return compare(name, np.where(moot, got.dtype.type(0), got), np.where(moot, 0, values), limit=limit)


def _bits(array: HostArray) -> HostArray:
    return array.view(f"u{array.itemsize}")
