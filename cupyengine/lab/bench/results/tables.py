"""Results as rows of text, for the terminal and the report alike."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from cupyengine.lab.bench.results.record import BenchResult

EMULATED = "Kernels ran thread by thread on a CPU: these times say nothing about a GPU."
LEGEND = (
    "roofline: share of the measured ceiling that binds; a call bound by latency gets none. "
    "noise: the gap between two timings of one variant. eager: not in a graph, so launches count."
)

_HEADINGS = {
    "median_s": "median",
    "gb_per_s": "GB/s",
    "tflop_per_s": "TFLOP/s",
    "roofline_share": "roofline",
    "plan_s": "plan",
    "output_tokens_per_s": "tokens/s",
    "ttft_s.p50": "TTFT p50",
    "ttft_s.p99": "TTFT p99",
    "tpot_s.p50": "TPOT p50",
    "tpot_s.p99": "TPOT p99",
    "first_token_s": "first token",
    "hit_rate": "hit rate",
    "mean_batch": "mean batch",
    "kv.token_states": "KV in use",
    "preemptions": "preemptions",
    "speedup": "speed-up",
    "noise": "noise",
}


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


def formatter(figure: str) -> Callable[[float], str]:
    if figure.partition(".")[0].endswith("_s") and "_per_" not in figure:
        return seconds
    if figure in ("roofline_share", "hit_rate", "noise") or figure.startswith("kv."):
        return lambda share: f"{share:.1%}"
    return (lambda ratio: f"{ratio:,.2f}x") if figure == "speedup" else number


def heading(figure: str) -> str:
    return _HEADINGS.get(figure, figure)


def by_suite(results: Iterable[BenchResult]) -> dict[tuple[str, str], list[BenchResult]]:
    """By suite and device, in the order that they ran."""
    suites: dict[tuple[str, str], list[BenchResult]] = {}
    for result in results:
        suites.setdefault((result.record.suite, result.record.place), []).append(result)
    return suites


def table(results: Sequence[BenchResult], earlier: Mapping[str, float]) -> tuple[list[str], list[list[str]]]:
    """A header, and a row each that starts with the variant. `earlier` has saved medians by identity."""
    figures = [result.figures() for result in results]
    present = {name: None for each in figures for name in each}
    if any(result.bound for result in results):
        present["roofline_share"] = None
    names = [name for name in _HEADINGS if name in present] + [
        name for name in present if name not in _HEADINGS
    ]
    compared = any(result.record.identity in earlier for result in results)
    rows = []
    for result, values in zip(results, figures, strict=True):
        cells = {name: formatter(name)(values[name]) if name in values else "" for name in names}
        if result.bound:
            cells["roofline_share"] = f"{cells['roofline_share']} {result.bound}".strip()
        if result.record.variant == result.record.baseline and "speedup" in cells:
            cells["speedup"] = "baseline"
        before = earlier.get(result.record.identity)
        change = [f"{result.median_s / before - 1:+.1%}" if before else ""] * compared
        label = result.record.variant + " (eager)" * (result.record.timing == "eager")
        rows.append([label, *cells.values(), *change])
    return ["variant", *map(heading, names), *["time vs saved"] * compared], rows


def ceilings(results: Sequence[BenchResult]) -> str:
    records = [result.record for result in results]
    copies = {f"copy {number(record.bandwidth / 1e9)} GB/s" for record in records if record.bandwidth}
    gemms = {
        f"{record.axes.get('dtype')} GEMM {number(record.flop_rate / 1e12)} TFLOP/s"
        for record in records
        if record.flop_rate
    }
    return f"Measured ceilings: {', '.join(sorted(copies) + sorted(gemms))}." if copies else ""


def summary_lines(results: Sequence[BenchResult], earlier: Mapping[str, float]) -> list[str]:
    """For a terminal: a table for each suite, with the variants of a case under its id."""
    lines: list[str] = []
    for (suite, place), found in by_suite(results).items():
        header, rows = table(found, earlier)
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

        def aligned(cells: Sequence[str], widths: Sequence[int] = widths) -> str:
            rest = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
            return "  ".join(("", cells[0].ljust(widths[0]), *rest)).rstrip()

        lines += ["", f"{suite} on {place}", *filter(None, [ceilings(found)]), aligned(header)]
        case = None
        for result, row in zip(found, rows, strict=True):
            if result.record.case != case:
                lines.append(case := result.record.case)
            lines.append(aligned(row))
    notes = [LEGEND] * any(result.bound for result in results)
    return [
        *lines,
        "",
        *notes,
        *[f"[emulated]: {EMULATED}"] * any(result.record.emulated for result in results),
    ]
