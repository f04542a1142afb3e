"""The report of `simulate`: one page that needs no other file."""

import math
from collections.abc import Sequence
from pathlib import Path

from cupyengine.lab import html
from cupyengine.lab.simulate.recording import BlockMap, Points
from cupyengine.lab.simulate.simulation import CLOCK, SimulationResult
from cupyengine.lab.simulate.table import HEADER, SHARES, Runs, common_settings, rejections, table_row

_HERE = Path(__file__).parent
_MEANINGS = {
    "token_states": "hold a token",
    "reserved": "held, and filled later",
    "internal": "held, and never filled",
    "external": "free while a request was refused, or lost to rounding",
}
_DASHES = ("none", "7 4", "2 3")  # so that a line does not hide one that it lies on
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 260, 48, 24, 12, 44

_MAP = """
<p class="controls"><select id="run" aria-label="Run"></select>
<button id="play">Play</button> <button id="back">Back</button> <button id="next">Next</button>
<input id="step" type="range" min="0" value="0" aria-label="Step"> <span id="where"></span></p>
<p id="news"><span id="status"></span><br><span id="events"></span></p>
<div class="pair"><div><h3>Physical blocks</h3><div id="blocks"></div></div>
<div><h3>Block tables</h3><div id="tables"></div></div></div>
<p class="note">A bar shows how full a block is, and its black part is written in this step. A dark border
marks a shared block, and hatching one that is kept for a later hit. A dashed entry in a table is a block that
the sequence has dropped. Point at a table to see its blocks.</p>
"""


def render(title: str, runs: Runs) -> str:
    notes = "".join(f'<p class="note">{html.escape(reason)}</p>' for reason in rejections(runs))
    batches = _chart("Sequences in a step", [result.timeline.batch_sizes() for _, result in runs], runs)
    rates = [[(at, 100 * rate) for at, rate in result.timeline.hit_rates()] for _, result in runs]
    maps = [
        {
            "label": label,
            "blocks": result.stats["options"]["num_blocks"],
            "size": result.stats["options"]["block_size"],
            "steps": result.timeline.steps,
            "frames": result.block_map.frames,
        }
        for label, result in runs
        if result.block_map and result.block_map.frames
    ]
    no_map = f'<p class="note">It is drawn for runs with at most {BlockMap.MOST_BLOCKS} blocks.</p>'
    body = f"""
<p>The engine's scheduler and allocators, with no model.<br>
{html.escape(common_settings(runs))}</p>
{html.table(HEADER, [table_row(label, result.stats) for label, result in runs])}{notes}
<h2>Where the memory goes</h2>
{_legend([f"{SHARES[share]}: {meaning}" for share, meaning in _MEANINGS.items()])}
<div class="bars">{"".join(_bar(label, result) for label, result in runs)}</div>
<h2>Batch size and hit rate over time</h2>
<p class="note">{html.escape(CLOCK)}</p>
{_legend([label for label, _ in runs])}
<div class="pair">{batches}{_chart("Prompt tokens found in the cache so far, %", rates, runs)}</div>
<h2>Block map</h2>
{_MAP + html.data("maps", maps) if maps else no_map}"""
    style, script = ((_HERE / name).read_text(encoding="utf-8") for name in ("page.css", "block_map.js"))
    return html.page(title, body, style=style, script=script if maps else "")


def _colour(index: int) -> str:
    return html.PALETTE[index % len(html.PALETTE)]


def _legend(names: Sequence[str]) -> str:
    keys = (
        f'<span><i style="background:{_colour(index)}"></i>{html.escape(name)}</span>'
        for index, name in enumerate(names)
    )
    return f'<p class="legend">{"".join(keys)}</p>'


def _bar(label: str, result: SimulationResult) -> str:
    parts = ""
    for index, (share, name) in enumerate(SHARES.items()):
        value = result.stats["kv"][share]
        text = f"{value:.1%}" if value >= 0.06 else ""
        style = f"width:{value:.3%};background:{_colour(index)}"
        parts += f'<span style="{style}" title="{name} {value:.1%}">{text}</span>'
    return f'<span>{html.escape(label)}</span><div class="bar">{parts}</div>'


def _ticks(most: float) -> list[float]:
    """Round numbers from 0 to at least `most`."""
    unit = 10.0 ** math.floor(math.log10(most / 5))
    spacing = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= most)
    return [spacing * index for index in range(math.ceil(most / spacing) + 1)]


def _chart(title: str, lines: Sequence[Points], runs: Runs) -> str:
    across, up = (
        _ticks(max((point[axis] for line in lines for point in line), default=0) or 1) for axis in (0, 1)
    )

    def x(value: float) -> str:
        return f"{_LEFT + value / across[-1] * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def y(value: float) -> str:
        return f"{_HEIGHT - _BOTTOM - value / up[-1] * (_HEIGHT - _TOP - _BOTTOM):.1f}"

    marks = [
        f'<path class="grid" d="M{x(0)} {y(tick)}H{x(across[-1])}"/>'
        f'<text x="{_LEFT - 6}" y="{y(tick)}" dy="4" text-anchor="end">{tick:,g}</text>'
        for tick in up
    ]
    marks += [f'<text x="{x(tick)}" y="{y(0)}" dy="18">{tick:,g}</text>' for tick in across]
    marks.append(f'<text x="{x(across[-1] / 2)}" y="{_HEIGHT - 6}">simulated seconds</text>')
    for index, (line, (label, _)) in enumerate(zip(lines, runs, strict=True)):
        dashes = _DASHES[index % len(_DASHES)]
        points = " ".join(f"{x(at)},{y(value)}" for at, value in line)
        marks.append(
            f'<polyline stroke="{_colour(index)}" stroke-dasharray="{dashes}" points="{points}">'
            f"<title>{html.escape(label)}</title></polyline>"
        )
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(marks)}</svg>'
    return f"<div><h3>{title}</h3>{svg}</div>"
