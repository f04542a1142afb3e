"""Judges an output against a float64 reference, in a way that zeros and NaN cannot pass."""

from typing import Any

import numpy as np

from cupyengine.device import HostArray, bfloat16, float16, float32
from cupyengine.ops.base import wide

float64 = np.dtype(np.float64)

TOLERANCES = {float64: 1e-12, float32: 2e-5, float16: 2**-9, bfloat16: 2**-6}
"""Of a row's error over its norm. For the 16-bit types it is four times the error of one rounding."""


class Mismatch(AssertionError):
    """A variant gave a wrong result. The message says where."""

    error = float("inf")
    """The worst relative error, if that is what was wrong."""


def declared_limit(variant: Any) -> float | None:
    """The `limit` for an operation's results."""
    if not variant.approximate:
        return None
    return float("inf") if variant.error_bound is None else float(variant.error_bound)


def compare(name: str, got: HostArray, expected: HostArray, *, limit: float | None = None) -> float:
    """
    Returns the worst row's relative error. A row is the last axis, and for integers the error is the share
    that differ. `limit` takes the place of the dtype's tolerance. Every result must be written and finite.
    """
    if got.dtype not in TOLERANCES:
        if (share := float((got != expected).mean())) > (limit or 0):
            _require_all(name, got == expected, "is wrong", got, expected)
        return share
    values, untouched = wide(got), np.isnan(expected)
    _require_all(name, np.isnan(values) | ~untouched, "was written where it must not be", values, expected)
    _require_all(name, np.isfinite(values) | untouched, "is unwritten or not finite", values, expected)

    difference = np.where(untouched, 0, values - expected)
    errors = np.linalg.norm(difference, axis=-1, keepdims=True)
    norms = np.linalg.norm(np.where(untouched, 0, expected), axis=-1, keepdims=True)
    relative = np.divide(errors, norms, out=np.where(errors > 0, np.inf, 0.0), where=norms > 0)
    worst, tolerance = float(relative.max(initial=0)), TOLERANCES[got.dtype] if limit is None else limit
    if worst > tolerance:
        wrong = relative > tolerance
        row = tuple(np.argwhere(wrong)[0][:-1].tolist())
        sizes = np.abs(difference[row])
        at = (*row, int((sizes >= sizes.max() / 10).argmax()))  # past those that are only rounded
        zeros = "; it is all zeros" if not values[~untouched].any() else ""
        mismatch = Mismatch(
            f"`{name}` is wrong in {wrong.sum()} of {wrong.size} rows, by up to {worst:.2g} of a row's norm "
            f"(the limit is {tolerance:.2g}), first at {list(at)}: "
            f"{values[at]:.5g} for {expected[at]:.5g}{zeros}"
        )
        mismatch.error = worst
        raise mismatch
    return worst


def matches(got: HostArray, candidate: HostArray) -> bool:
    try:
        compare("", got, candidate)
    except Mismatch:
        return False
    return bool(np.isfinite(candidate).all())


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Mismatch(problem)


def require_unchanged(name: str, got: HostArray, before: HostArray) -> None:
    bits = f"u{got.dtype.itemsize}"
    _require_all(name, got.view(bits) == before.view(bits), "is an input, but was changed", got, before)


def _require_all(name: str, holds: HostArray, problem: str, got: HostArray, expected: HostArray) -> None:
    if not holds.all():
        at = tuple(np.argwhere(~holds)[0].tolist())
        raise Mismatch(
            f"`{name}` {problem} in {(~holds).sum()} of {holds.size} places, "
            f"first at {list(at)}: {got[at]} for {expected[at]}"
        )
