"""Draws docs/performance.svg from the tables beside it, so that the figures stand in one place."""

import re

from benchmarks.processes import ROOT

TABLES = ("Replayed", "Added when recording")
WIDTH, LEFT, FULL, ROW = 660, 210, 400, 22
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#333}.title{font-weight:600}"
    ".peer{fill:#e3e5e8}.ours{fill:#3b62e0}"
)


def ratios(page: str, title: str) -> list[tuple[str, float]]:
    table = re.search(rf"^\| {title} \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)[1]
    rows = [[cell.strip(" *") for cell in line.split("|")] for line in table.splitlines()]
    return [(cells[1], float(cells[5])) for cells in rows]


def draw(page: str) -> str:
    shapes, y = [f'<text x="{LEFT + FULL}" y="22" text-anchor="end">the faster peer</text>'], 0
    for title in TABLES:
        y += ROW
        shapes.append(f'<text class="title" x="12" y="{y}">{title}</text>')
        for label, ratio in ratios(page, title):
            y += ROW
            shapes += [
                f'<text x="12" y="{y}">{label}</text>',
                f'<rect class="peer" x="{LEFT}" y="{y - 13}" width="{FULL}" height="16"/>',
                (
                    f'<rect class="ours" x="{LEFT}" y="{y - 13}" width="{FULL * ratio:g}"'
                    ' height="16"/>'
                ),
                f'<text x="{LEFT + FULL * ratio + 6:g}" y="{y}">{ratio:.2f}</text>',
            ]
        y += ROW // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 4}">',
            f'<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    docs = ROOT / "docs"
    (docs / "performance.svg").write_text(draw((docs / "performance.md").read_text()))
