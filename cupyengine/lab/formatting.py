"""Numbers, times, sizes and tables as text, the same in benchmarks, profiles and reports."""

import math
from collections.abc import Sequence

EMULATED = "Kernels ran thread by thread on a CPU: these times say nothing about a GPU."


def number(value: float) -> str:
    """Three figures or more, and no exponent at any usual size."""
    if not 1e-7 <= abs(value) < 1e15:
        return f"{value:.3g}"
    value = float(f"{value:.9g}")  # what is whole but for rounding shows as whole
    decimals = 0 if value == int(value) else max(2 - math.floor(math.log10(abs(value))), 0)
    return f"{value:,.{decimals}f}"


def seconds(value: float) -> str:
    unit, scale = next((pair for pair in (("s", 1), ("ms", 1e3)) if value * pair[1] >= 1), ("us", 1e6))
    return f"{number(value * scale)} {unit}"


def size(value: float) -> str:
    units = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    unit, scale = next((pair for pair in units if value >= pair[1]), ("B", 1))
    return f"{number(value / scale)} {unit}"


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> list[str]:
    """Lines whose first `text_columns` are set to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if at < text_columns else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
