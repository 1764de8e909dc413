"""Write saved figures into docs/performance.md, and draw its chart."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import MISSED, Result, figure, markdown, tables

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
OVERHEADS = ("export time", "eager calls")  # their columns are yardsticks, not peers


def draw_chart(results: Sequence[Result], path: Path) -> None:
    rivals = [min(result.peers, key=result.peers.__getitem__) for result in results]
    ratios = [result.peers[rival] for result, rival in zip(results, rivals, strict=True)]
    chart = Figure(figsize=(10, 0.19 * len(results) + 1), layout="constrained")
    axes = chart.subplots()
    labels = [f"{result.group}: {result.label}" for result in results]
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


def second_chances(results: Sequence[Result], reused: Sequence[Result]) -> str:
    """Return a table of the rows that miss a target in either run, as the second has them."""
    rows = [
        [
            f"{again.group}: {again.label}",
            figure(again.seconds, scale=1e3),
            ", ".join(f"{figure(ratio, '×')} {name}" for name, ratio in again.ratios.items()),
            again.verdicts(),
        ]
        for first, again in zip(results, reused, strict=True)
        if MISSED in first.verdicts() + again.verdicts() and first.group not in OVERHEADS
    ]
    return markdown(["Row", "Ours, ms", "Ratios", "Targets"], rows) + "\n"


def fill(page: str, name: str, text: str) -> str:
    between = rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)"
    return re.sub(between, lambda _: f"\n{text}\n", page, flags=re.DOTALL)


def load(path: str) -> list[Result]:
    return [Result(**row) for row in json.loads(Path(path).read_text())]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("default", type=load, help="what --save wrote with the default allocator")
    parser.add_argument("reused", type=load, help="the same rows, with one that keeps its memory")
    options = parser.parse_args()
    results, reused = options.default, options.reused
    for result, again in zip(results, reused, strict=True):
        result.reused_time_growth = again.time_growth
    page = fill(PAGE.read_text(), "tables", tables(results))
    PAGE.write_text(fill(page, "reused memory", second_chances(results, reused)))
    charted = [result for result in results if result.peers and result.group not in OVERHEADS]
    draw_chart(charted, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
