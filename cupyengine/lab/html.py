"""What the self-contained HTML pages share: escaping, tables, the page's shell and its style."""

import html
import json
from collections.abc import Iterable, Sequence

from cupyengine.io.terminal import printable

PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1", "#7f7f7f")
"""Colours for series. They stay apart with the common kinds of colour blindness."""

# Whatever text a page holds, it can fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
       max-width: 66rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; }
h2 { font-size: 1.2rem; margin-top: 2.2rem; }
p { max-width: 50rem; }
svg, img { max-width: 100%; height: auto; }
.note { color: #57606a; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #d8dee4; text-align: right; }
th { vertical-align: bottom; }
td { white-space: nowrap; }
.text { text-align: left; white-space: normal; }
.group { background: #f3f5f7; color: #57606a; }
"""


def escape(value: object) -> str:
    """`value` as text, for an element or a quoted attribute."""
    return html.escape(printable(str(value)))


def table(header: Sequence[object], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> str:
    """Escapes every cell. The first `text_columns` are set to the left, and the figures to the right."""

    def line(tag: str, cells: Sequence[object]) -> str:
        if len(cells) == 1 < len(header):  # a heading for the rows under it
            return f'<tr><td class="text group" colspan="{len(header)}">{escape(cells[0])}</td></tr>\n'
        starts = [f'<{tag} class="text">' if at < text_columns else f"<{tag}>" for at in range(len(cells))]
        joined = "".join(f"{start}{escape(cell)}</{tag}>" for start, cell in zip(starts, cells, strict=True))
        return f"<tr>{joined}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table>\n{line("th", header)}{body}</table></div>'


def data(name: str, value: object) -> str:
    """An element with the id `name`, whose text a script can give to `JSON.parse`."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f'<script type="application/json" id="{escape(name)}">{text}</script>'


def page(title: str, body: str, *, style: str = "", script: str = "") -> str:
    """Escapes `title`. The rest is markup, in which the caller has escaped whatever came from a user."""
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(title)}</title>
<style>{_STYLE}{style}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{body}
{f"<script>{script}</script>" if script else ""}
</body>
</html>
"""
