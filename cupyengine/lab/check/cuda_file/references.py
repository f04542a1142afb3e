"""The cases and the right answers for a file's `solve()`: built in for conv1d, or from the user's Python."""

import runpy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cupyengine.device import HostArray, float32
from cupyengine.errors import InputError, unknown
from cupyengine.lab.check.user_code import explain
from cupyengine.lab.check.variants.diagnose import FLIPPED
from cupyengine.ops.cases.base import normal, unwritten

Solve = Callable[..., object]
"""Takes what `solve()` does, as NumPy arrays and numbers, and writes its results in place."""

CONV1D = "solve(const float* input, const float* kernel, float* output, int input_size, int kernel_size)"

_COUNTED = (4222, 127)  # 4,096 outputs


@dataclass(frozen=True)
class Reference:
    origin: str
    solve: Solve
    cases: Callable[[], Iterable[Sequence[Any]]]
    is_counted: Callable[..., bool] | None = None
    """Picks the case that the counts are for. Otherwise it is the largest."""
    mistakes: Sequence[tuple[str, Solve]] = ()


def built_in(kind: str) -> Reference:
    if kind != "conv1d":
        raise InputError(f"--as: {unknown('kind', kind, ['conv1d'])}. For any other, use --reference")

    def flipped(signal: HostArray, taps: HostArray, *rest: Any) -> None:
        _correlate(signal, taps[::-1], *rest)

    def is_counted(*values: Any) -> bool:
        return values[3:] == _COUNTED

    return Reference(
        f"conv1d, which is {CONV1D}", _correlate, _conv1d_cases, is_counted, [(FLIPPED, flipped)]
    )


def from_file(path: Path) -> Reference:
    if not path.is_file():
        raise InputError(f"--reference: {path} is not a file")
    try:
        names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} failed to import: {explain(error)}") from None
    if missing := [name for name in ("reference", "cases") if not callable(names.get(name))]:
        raise InputError(f"{path} needs a function {missing[0]}; it must define reference() and cases()")
    return Reference(path.name, names["reference"], names["cases"])


def _correlate(signal: HostArray, taps: HostArray, out: HostArray, *sizes: int) -> None:
    out[:] = np.correlate(signal, taps)


def _conv1d_cases() -> Iterator[Sequence[Any]]:
    """Both sizes at and around the usual tile edges, the longest filter, and the longest input."""
    sizes = [(1, 1), (5, 3), (4, 2), (7, 7), (100, 1), _COUNTED]
    sizes += [(edge + step + 4, 5) for edge in (32, 128, 256, 512, 1024, 2048, 4096) for step in (-1, 0, 1)]
    sizes += [(edge, 3) for edge in (256, 1024)]
    sizes += [(taps + 299, taps) for taps in (16, 31, 32, 33, 64, 255, 256, 257, 513)]
    sizes += [(taps + 40, taps) for taps in (1023, 1024, 1025)]
    sizes += [(2047, 2047), (2047 + 1100, 2047), (20_011, 18), (1_500_000, 2)]
    rng = np.random.default_rng(0)
    for length, taps in sizes:
        signal, weights = normal(rng, (length,), float32), normal(rng, (taps,), float32)
        signal[[0, -1]], weights[[0, -1]] = (3, -2), (2.5, -1.5)  # so that losing an end shows
        if length - taps < 8:  # with so few outputs, terms that cancel would leave only rounding error
            signal, weights = abs(signal), abs(weights)
        yield signal, weights, unwritten((length - taps + 1,), float32), length, taps
