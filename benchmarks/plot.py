"""Draws the README's plot from the geometric means in the benchmark page's tables."""

import re
from html import escape

from benchmarks.options import ROOT

PAGE, PLOT = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "images" / "speed.svg"
# By the heading of the page's section.
PANELS = {"Flows": "Six Flows, 120M rows", "TPC-H": "TPC-H, scale factor 10", "TPC-DS": "TPC-DS, scale factor 1"}
NAMES = {
    "spark": "Spark",
    "sail-cluster": "Sail, cluster mode",
    "sail": "Sail",
    "duckdb": "DuckDB",
    "headrace-cluster": "Headrace, cluster",
    "headrace": "Headrace",
    "headrace-pyspark": "Headrace, PySpark",
}
# Each shows on both a white and a black page.
TEXT, OURS, THEIRS = "#737b87", "#1f8fe5", "#9aa3ae"
WIDTH, LEFT, LONGEST, LINE = 720, 170, 480, 22


def means(section: str) -> tuple[str, dict[str, float]]:
    """The name of the mean in the section's first table, and each engine's seconds."""
    table = next((block for block in section.split("\n\n") if block.startswith("|")), "")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    # Where an engine failed, a last row has the mean without those jobs.
    if not rows or not rows[-1][0].startswith(("geometric mean", "without")):
        return "", {}
    label = "geometric mean" if rows[-1][0] == "geometric mean" else f"geometric mean {rows[-1][0]}"
    cells = zip(rows[0][1:], rows[-1][1:], strict=True)
    return label, {name.split()[0]: float(cell) for name, cell in cells if cell != "-"}


def draw(page: str) -> str:
    parts = re.split(r"(?m)^#+ (.*)$", page)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    shapes, y = [], 0
    for heading, title in PANELS.items():
        label, seconds = means(sections[heading])
        if not seconds:
            continue
        y += LINE
        shapes.append(f'<text y="{y}" font-weight="bold">{escape(title)}: seconds, as a {escape(label)}</text>')
        for engine, time in sorted(seconds.items(), key=lambda item: item[1]):
            y += LINE
            length = LONGEST * time / max(seconds.values())
            is_ours = engine.startswith("headrace")
            style = f' fill="{OURS}" font-weight="bold"' if is_ours else ""
            shapes += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end"{style}>{escape(NAMES.get(engine, engine))}</text>',
                f'<rect x="{LEFT}" y="{y - 13}" width="{length:.1f}" height="16" fill="{OURS if is_ours else THEIRS}"/>',
                f'<text x="{LEFT + length + 6:.1f}" y="{y}"{style}>{time:.3g}</text>',
            ]
        y += LINE // 2
    frame = f'width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" font-family="sans-serif" font-size="14"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame} fill="{TEXT}">', *shapes, "</svg>", ""])


if __name__ == "__main__":
    PLOT.write_text(draw(PAGE.read_text()))
