"""Write saved figures into docs/performance.md, and draw its chart."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Result, figure, tables

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
TABLES = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("saved", type=Path, nargs="+", help="files that --save wrote")
    rows = [row for path in parser.parse_args().saved for row in json.loads(path.read_text())]
    results = [Result(**row) for row in rows]
    PAGE.write_text(TABLES.sub(lambda _: f"\n{tables(results)}\n", PAGE.read_text()))
    charted = [result for result in results if result.peers and result.group not in OVERHEADS]
    draw_chart(charted, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
