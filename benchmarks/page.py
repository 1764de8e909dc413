"""Write the figures in the given JSON files into docs/performance.md, and draw its chart.

They replace the same rows of benchmarks/figures.json, which keeps the others. So one op can be
measured again by itself.
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import app
from matplotlib.figure import Figure

from benchmarks.results import Result, count_table, figure, load, save, tables
from benchmarks.rows import all_rows

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FIGURES = Path(__file__).with_name("figures.json")
OVERHEADS = ("export time", "eager calls")  # their columns are yardsticks, not peers


def draw_chart(results: Sequence[Result], path: Path) -> None:
    rivals = [min(result.peers, key=result.peers.__getitem__) for result in results]
    ratios = [result.peers[rival] for result, rival in zip(results, rivals, strict=True)]
    chart = Figure(figsize=(10, 0.19 * len(results) + 1), layout="constrained")
    axes = chart.subplots()
    labels = [result.title for result in results]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    notes = [f"{figure(ratio, '×')} {rival}" for ratio, rival in zip(ratios, rivals, strict=True)]
    axes.bar_label(bars, notes, padding=3, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(ratios) / 5, max(ratios) * 8), ylim=(len(results), -1))
    axes.set_title("The fastest peer's time over ours")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", labelsize=7)
    chart.savefig(path, dpi=110)


def fill(page: str, name: str, text: str) -> str:
    between = rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)"
    return re.sub(between, lambda _: f"\n{text}\n", page, flags=re.DOTALL)


def figures_of(listing: str) -> list[Any]:
    """Return the figures of the rows that exist today, in their order."""
    measured, titles = load(FIGURES), [row.title for row in all_rows(listing)]
    for title in titles:
        if title not in measured:
            print(f"not measured: {title}", file=sys.stderr)
    return [measured[title] for title in titles if title in measured]


def main(argv: Sequence[str]) -> None:
    for path in argv[1:]:
        save(FIGURES, load(Path(path)).values())
    results, counts = figures_of("WORKLOADS"), figures_of("GPU_PROGRAMS")
    FIGURES.unlink()  # rows that no longer exist go with it
    save(FIGURES, results + counts)
    page = fill(PAGE.read_text(), "tables", tables(results))
    PAGE.write_text(fill(page, "counts", count_table(counts) + "\n"))
    charted = [r for r in results if r.peers and not r.summarized and r.group not in OVERHEADS]
    draw_chart(charted, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    app.run(main)
