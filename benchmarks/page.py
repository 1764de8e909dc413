"""Write the figures in the given JSON files into docs/performance.md, and draw its chart.

They replace the same rows of benchmarks/figures.json, which keeps the others. So one op can be
measured again by itself.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from absl import app
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.measure import BASELINE, BASELINE_EXPORTED, EXPORTED
from benchmarks.results import (
    FLOORS,
    Result,
    by_group,
    count_table,
    figure,
    group_table,
    load,
    markdown,
    save,
    tables,
)
from benchmarks.rows import all_rows

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FIGURES = Path(__file__).with_name("figures.json")
OVERHEADS = ("export time", "eager calls")  # their columns are yardsticks, not peers


def draw_chart(results: Sequence[Result], path: Path) -> None:
    """Draw a line for each op, with a dot for each of its workloads."""
    groups = by_group(results)
    chart = Figure(figsize=(9, 0.26 * len(groups) + 1), layout="constrained")
    axes = chart.subplots()
    for group, rows in groups.items():
        ratios = [row.ratio_to("fastest") for row in rows]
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


def narrow_table(results: Sequence[Result]) -> str:
    """Return the peers' ratios alone, in bold where they miss a target."""
    if results[0].summarized:
        fastest = [
            {"fastest": row.ratio_to("fastest")} if len(row.peers) > 1 else {} for row in results
        ]
        pairs = zip(results, fastest, strict=True)
        return group_table([replace(row, ratios=row.peers | best) for row, best in pairs])
    names = dict.fromkeys(name for row in results for name in row.ratios if name not in FLOORS)

    def cell(row: Result, name: str) -> str:
        text = figure(row.ratios.get(name), "×")
        return f"**{text}**" if name in row.peers and row.ratios[name] < row.target(name) else text

    return markdown(
        [
            {
                "Workload": row.label,
                "Ours, ms": figure(row.seconds, scale=1e3),
                **{name: cell(row, name) for name in names},
                "Temporary, MB": row.memory() if row.peer_temporary_bytes else "",
            }
            for row in results
        ]
    )


def floors_table(results: Sequence[Result]) -> str:
    """Return each op's worst row against the last release, and as an export."""
    columns = {
        BASELINE: "Against 0.1.0",
        BASELINE_EXPORTED: "Export against 0.1.0's",
        EXPORTED: "Export against our `jit`",
    }
    lines = [
        {"Op": group}
        | {
            title: figure(
                min((r.ratios[name] for r in rows if name in r.ratios), default=None), "×"
            )
            for name, title in columns.items()
        }
        for group, rows in by_group(results).items()
        if any(name in row.ratios for row in rows for name in columns)
    ]
    return markdown(lines)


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
    page = fill(PAGE.read_text(), "tables", tables(results, narrow_table))
    page = fill(page, "floors", floors_table(results) + "\n")
    PAGE.write_text(fill(page, "counts", count_table(counts) + "\n"))
    charted = [r for r in results if r.peers and r.group not in OVERHEADS]
    draw_chart(charted, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    app.run(main)
