"""Judges what a variant did to a call's arrays by what the reference did to them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cupyengine.device import HostArray, float32
from cupyengine.lab.compare import TOLERANCES, Mismatch, compare, declared_limit, require_unchanged
from cupyengine.ops.base import wide
from cupyengine.ops.cases.base import Arrays
from cupyengine.ops.kv_format import KvFormat

_NOISE_FACTOR = 4
_PLANE = "batch.layer.planes."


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
    outputs = [name for name in sorted(got) if not np.array_equal(_bits(expected[name]), _bits(before[name]))]
    for name in (name for name in got if name not in outputs):
        require_unchanged(name, got[name], before[name])
    if (kv_format := getattr(spec, "kv_format", None)) and _are_neighbours(kv_format, got, expected):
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


def _are_neighbours(kv_format: KvFormat, got: Arrays, expected: Arrays) -> bool:
    """Whether the format has no value between any that the variant stored and the reference's."""

    def planes(arrays: Arrays) -> Arrays:
        named = {
            name.removeprefix(_PLANE): array for name, array in arrays.items() if name.startswith(_PLANE)
        }
        return named | {"k": arrays["k_blocks"], "v": arrays["v_blocks"]}

    with np.errstate(all="ignore"):  # unused rows hold anything
        ours, theirs = (np.array(kv_format.decode(planes(arrays)), float32) for arrays in (got, expected))
        rows = ((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))).any(axis=(0, -1))
        if not rows.any():
            return True
        ours, theirs = ours[:, rows], theirs[:, rows]
        between = np.array(kv_format.decode(kv_format.encode(*(ours + theirs) / 2)))
        gap = np.minimum(abs(between - ours), abs(between - theirs))
        return bool((gap <= 1e-3 * abs(theirs).max(axis=-1, keepdims=True)).all())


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
