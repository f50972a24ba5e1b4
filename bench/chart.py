"""Draws the README's chart from the JSON that compare.py writes: chart.py RESULTS.json > SVG"""

from __future__ import annotations

import json
import sys
from html import escape
from typing import Any

PANELS = {
    "cached": "In the page cache, on ext4",
    "tmpfs": "On tmpfs",
    "cold": "Cold, from the disk",
}
WIDTH, LEFT, BAR_SPAN, ROW = 760, 170, 500, 21
OURS, THEIRS, INK = "#0b6bcb", "#9aa5b1", "#1f2933"


def best_rates(scenario: dict[str, Any]) -> list[tuple[str, float]]:
    """Each loader's GB/s at its best verified setting, fastest first."""
    rates: dict[str, float] = {}
    for row in scenario["from_python"]:
        if row.get("verified"):
            rate = scenario["from_c"]["bytes"] / row["repeat_seconds"] / 1e9
            rates[row["loader"]] = max(rate, rates.get(row["loader"], 0))
    return sorted(rates.items(), key=lambda item: -item[1])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(top: int, name: str, scenario: dict[str, Any]) -> list[str]:
    kind = "disk" if name == "cold" else "link"
    ceiling = scenario["from_c"]["ceilings"][f"{kind}_bytes_per_second"] / 1e9
    rates = best_rates(scenario)
    scale = BAR_SPAN / max(ceiling, rates[0][1])
    line, digits = LEFT + ceiling * scale, 2 if name == "cold" else 1
    shapes = [
        text(12, top, PANELS[name], 'font-weight="bold"'),
        text(line, top, f"{kind}: {ceiling:.{digits}f} GB/s", 'text-anchor="middle"'),
        f'<path d="M{line:.0f} {top + 6}v{ROW * len(rates) + 2}" stroke="{INK}" '
        'stroke-dasharray="3"/>',
    ]
    for number, (loader, rate) in enumerate(rates):
        y = top + 10 + ROW * number
        colour = OURS if loader == "Warpway" else THEIRS
        end = LEFT + rate * scale
        shapes += [
            text(LEFT - 8, y + 12, loader, 'text-anchor="end"'),
            f'<rect x="{LEFT}" y="{y}" width="{rate * scale:.0f}" height="16" fill="{colour}"/>',
            text(max(end, line) + 6 if end > line - 45 else end + 6, y + 12, f"{rate:.{digits}f}"),
        ]
    return shapes


def main() -> None:
    with open(sys.argv[1]) as file:
        scenarios = json.load(file)["scenarios"]
    first = scenarios["cached"]["from_c"]
    title = f"Loading {first['bytes'] / 1e9:.1f} GB into an {first['device_description']}, in GB/s"
    shapes = [text(12, 26, title, 'font-size="16" font-weight="bold"')]
    top = 58
    for name in PANELS:
        shapes += panel(top, name, scenarios[name])
        top += ROW * len(best_rates(scenarios[name])) + 40
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top - 20}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
