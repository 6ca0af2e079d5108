#!/usr/bin/env python3
"""Draws the JSON that models.py writes as an SVG bar chart, for light and dark pages alike."""

import argparse
import json
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

from model_table import Row, best_us, speedup

# Mid tones, which stand out from white and from black: an image cannot know its page's theme.
INK, BLUE = "#7a828c", "#2f81f7"
TIMES = {"ShapeVM": ["shapevm"], "Compiled": ["compile", "autotune"], "Eager": ["eager"]}
WIDTH, LEFT, LONGEST, COLUMN, TOP = 780, 200, 340, 62, 68  # In pixels, as are the next.
BAR, PITCH = 11, 16
AT_END = 'text-anchor="end"'


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def cells(y: int, words: Sequence[str]) -> Iterator[str]:
    for number, each in enumerate(reversed(words)):
        yield text(WIDTH - 8 - COLUMN * number, y, each, AT_END)


def line(row: Row, ratio: float, unit: float, y: int) -> Iterator[str]:
    """One model's title, bar and times. A bar of length `unit` is as fast as torch.compile."""
    yield text(LEFT - 10, y + BAR - 1, row["title"], AT_END)
    yield f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.1f}" height="{BAR}" fill="{BLUE}"/>'
    yield text(LEFT + max(1, ratio) * unit + 5, y + BAR - 1, f"{ratio:.2f}")
    times = [best_us(row, *keys) for keys in TIMES.values()]
    yield from cells(y + BAR - 1, [f"{time / 1000:.2f}" if time else "-" for time in times])


def draw(results: dict[str, Any]) -> str:
    rows = results["rows"].values()
    if bad := [row["title"] for row in rows if not (row.get("right") and speedup([row]))]:
        raise ValueError(f"no right result beside torch.compile's for {'; '.join(bad)}")
    bars = sorted(((speedup([row]) or 0, row) for row in rows), key=lambda bar: -bar[0])
    unit = LONGEST / max(1, bars[0][0])
    bottom = TOP + len(bars) * PITCH

    title = f"Times as fast as torch.compile: {speedup(rows):.2f} as a geometric mean"
    device = results["device"].removesuffix(")").split(" (", 1)[-1]
    note = f"{device}. PyTorch {results['pytorch']} replays CUDA graphs. Float16 unless stated."
    parts = [text(8, 18, title, 'font-size="15" font-weight="600"'), text(8, 36, note)]
    parts += [text(WIDTH - 8, TOP - 22, "Milliseconds a call", AT_END), *cells(TOP - 6, [*TIMES])]
    for number, (ratio, row) in enumerate(bars):
        parts += line(row, ratio, unit, TOP + number * PITCH)
    parts.append(text(LEFT + unit, TOP - 8, "torch.compile", 'text-anchor="middle"'))
    parts.append(f'<path d="M{LEFT + unit:.1f} {TOP - 4}V{bottom}" stroke="{INK}"/>')
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom}" width="{WIDTH}" '
        f'role="img" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{title}</title>", *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    try:
        options.svg.write_text(draw(json.loads(options.json.read_text())))
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
