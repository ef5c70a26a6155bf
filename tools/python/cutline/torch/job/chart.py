"""The ledger as a timeline, in the viewer's page."""

from __future__ import annotations

import html
import re
from pathlib import Path

from . import statement
from .budget import in_mib

_SECTION = re.compile(r'<section id="job".*?</section>', re.DOTALL)
_WIDTH, _HEIGHT, _TOP = 1000, 220, 18
# From the bottom up, in the page's own colours.
_BANDS = (
    ("weights", "--muted"),
    ("optimizer state", "--output"),
    ("earlier gradients", "--gradient"),
    ("the rest", "--faint"),
    ("eager code", "--recomputed"),
    ("saved by waiting graphs", "--saved"),
    ("running pass", "--temporary"),
)


def add_to_page(path: Path, shown: statement.Account) -> None:
    if path.suffix.lower() in (".html", ".htm") and path.is_file():
        page = path.read_text(encoding="utf-8")
        path.write_text(_SECTION.sub(lambda _: _section(shown), page, count=1), encoding="utf-8")


def _section(shown: statement.Account) -> str:
    highest = max(shown.base + column.total for column in shown.columns)
    scale = (_HEIGHT - _TOP) / max(shown.limit, highest, 1)
    width, fixed = _WIDTH / len(shown.columns), [size for _, size in shown.fixed_rows()]
    shapes = []
    for index, column in enumerate(shown.columns):
        # Eager code may have freed some of what the round began with.
        sizes = [*fixed, column.eager, column.graphs.total() - column.running, column.running]
        shapes.append(f"<g><title>{html.escape(column.label)}: {in_mib(shown.base + column.total)}</title>")
        level = 0
        for size, (_, colour) in zip(sizes, _BANDS, strict=True):
            level += size
            if size > 0:
                shapes.append(
                    f'<rect x="{index * width:.1f}" y="{_HEIGHT - level * scale:.1f}" width="{width:.1f}" '
                    f'height="{size * scale:.1f}" fill="var({colour})"/>'
                )
        shapes.append("</g>")
    line = _HEIGHT - shown.limit * scale
    legend = " ".join(f'<span><b style="color:var({colour})">■</b> {name}</span>' for name, colour in _BANDS)
    return (
        f'<section id="job" class="card"><div class="bar"><h2>The whole job through one step</h2>'
        f'<span class="legend">{legend}</span></div>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="The job&#39;s memory, pass by pass">'
        f'{"".join(shapes)}<path d="M0 {line:.1f}H{_WIDTH}" stroke="var(--alarm)" stroke-dasharray="6 4"/>'
        f'<text x="4" y="{line - 5:.1f}" fill="var(--alarm)">budget: {in_mib(shown.limit)}</text></svg>'
        f'<pre style="white-space:pre-wrap">'
        f"{html.escape(statement.text(shown))}</pre></section>"
    )
