"""The picture of docs/performance.md."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.results import Result
from benchmarks.tables import grouped


def draw(results: Sequence[Result], path: Path) -> None:
    """Draw a line for each group, with a dot for each of its rows that has a peer."""
    groups = grouped((row for row in results if row.peers), lambda row: row.group)
    chart = Figure(figsize=(9, 0.26 * len(groups) + 1), layout="constrained")
    axes = chart.subplots()
    for group, rows in groups.items():
        ratios = [row.against_fastest for row in rows]
        colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
        axes.scatter(ratios, [group] * len(rows), c=colours, s=22, alpha=0.75)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(groups), -1), title="The fastest peer's time over ours")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
    chart.savefig(path, dpi=110)
